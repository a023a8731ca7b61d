"""This module defines `AsyncClient`, which runs each method of `Client` in a thread for asyncio programs."""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from orchestrator.client.api import Client
from orchestrator.client.base import CANCELLED, File
from orchestrator.client.bindings import LOOP
from orchestrator.system.threads import in_thread
from orchestrator.verbs.run.follow import Happened

P = ParamSpec("P")
R = TypeVar("R")


async def _cancellable(work: Callable[[], R]) -> R:
    """Runs a blocking client call. Cancelling ends the wait, and not the session."""
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def run() -> R:
        LOOP.set(loop)
        CANCELLED.set(cancelled)
        return work()

    try:
        return await in_thread(run)
    except asyncio.CancelledError:
        cancelled.set()
        raise


def _awaited(
    method: Callable[Concatenate[Client, P], R],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _cancellable(lambda: method(self._client, *args, **kwargs))

    return call


class AsyncClient:
    """`Client` for asyncio. Async tools run on the event loop of the call that passed in their agent."""

    def __init__(
        self,
        home: File | None = None,
        *,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
        in_process: bool = False,
    ) -> None:
        self._client = Client(home, env=env, url=url, token=token, in_process=in_process)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def events(self, session: str, after: int = 0, follow: bool = True) -> AsyncIterator[Happened]:
        """Yields the events after number `after`. With `follow`, it keeps waiting for more."""
        pages = self._client._pages(session, after, follow)
        while page := await _cancellable(lambda: next(pages, None)):
            for event in page:
                yield event

    run = _awaited(Client.run)
    send = _awaited(Client.send)
    spawn = _awaited(Client.spawn)
    wait = _awaited(Client.wait)
    upgrade = _awaited(Client.upgrade)
    serve = _awaited(Client.serve)
    interrupt = _awaited(Client.interrupt)
    approvals = _awaited(Client.approvals)
    approve = _awaited(Client.approve)
    deny = _awaited(Client.deny)
    budget = _awaited(Client.budget)
    batch = _awaited(Client.batch)
    sessions = _awaited(Client.sessions)
    history = _awaited(Client.history)
    context = _awaited(Client.context)
    cost = _awaited(Client.cost)
    request = _awaited(Client.request)
    verify = _awaited(Client.verify)
    search = _awaited(Client.search)
    why = _awaited(Client.why)
    pin = _awaited(Client.pin)
    unpin = _awaited(Client.unpin)
    compact = _awaited(Client.compact)
    undo_compaction = _awaited(Client.undo_compaction)
    fork = _awaited(Client.fork)
    merge = _awaited(Client.merge)
    transfer = _awaited(Client.transfer)
    import_file = _awaited(Client.import_file)
    export = _awaited(Client.export)
    diff = _awaited(Client.diff)
    rewind = _awaited(Client.rewind)
    rerun = _awaited(Client.rerun)
    purge = _awaited(Client.purge)
    backup = _awaited(Client.backup)
    status = _awaited(Client.status)
    up = _awaited(Client.up)
    down = _awaited(Client.down)
    close = _awaited(Client.close)
