"""`RemoteHub` is a proxy through which other processes call the store actor's `Hub`.

Any call may raise `StoreLost`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from orchestrator.engine.hub import Hub
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.rpc import Perform
from orchestrator.model.engine import Delta
from orchestrator.system.tasks import spawn

P = ParamSpec("P")
R = TypeVar("R")

_SHOW_SECONDS = 0.02
_WATCHED_SECONDS = 0.2


def _remote(
    method: Callable[Concatenate[Hub, P], Awaitable[R]],
) -> Callable[Concatenate["RemoteHub", P], Coroutine[Any, Any, R]]:
    """Returns a proxy for a method of `Hub`. It takes only positional arguments."""

    async def call(self: "RemoteHub", /, *arguments: P.args, **named: P.kwargs) -> R:
        assert not named
        result: R = await self.perform(method, arguments)
        return result

    return call


class RemoteHub:
    def __init__(self, perform: Perform) -> None:
        self.perform = perform
        self._unshown: list[Delta] = []
        self._showing = False
        self._watched, self._asked = frozenset[str](), 0.0

    activate = _remote(Hub.activate)
    commit = _remote(Hub.commit)
    reserve = _remote(Hub.reserve)
    inbox = _remote(Hub.inbox)
    lineage = _remote(Hub.lineage)
    events_from = _remote(Hub.events_from)
    blob = _remote(Hub.blob)
    topic = _remote(Hub.topic)
    topic_of = _remote(Hub.topic_of)
    slow = _remote(Hub.slow)
    show_all = _remote(Hub.show_all)

    enqueue = _remote(Hub.enqueue)
    ring = _remote(Hub.ring)
    take_bookmark = _remote(Hub.take_bookmark)
    move_bookmark = _remote(Hub.move_bookmark)
    park = _remote(Hub.park)
    forfeit = _remote(Hub.forfeit)
    put_rows = _remote(Hub.put_rows)
    renew = _remote(Hub.renew)
    claim = _remote(Hub.claim)
    maintain = _remote(Hub.maintain)
    watch = _remote(Hub.watch)
    notices = _remote(Hub.notices)
    close = _remote(Hub.close)

    async def watched(self) -> frozenset[str]:
        """The sessions of one process share an answer."""
        if time.monotonic() > self._asked + _WATCHED_SECONDS:
            self._asked = time.monotonic()
            with suppress(StoreLost):
                self._watched = await self.perform(Hub.watched, ())
        return self._watched

    def show(self, stream: str, request: int, offset: int, text: str, call: str = "") -> None:
        self._unshown.append(Delta(stream, request, offset, text, call))
        if not self._showing:
            self._showing = True
            spawn(self._show())

    async def _show(self) -> None:
        """One call at a time keeps the text in order, and a fast model from flooding the store."""
        try:
            while self._unshown:
                deltas, self._unshown = self._unshown, []
                with suppress(StoreLost):
                    await self.show_all(deltas)
                await asyncio.sleep(_SHOW_SECONDS)
        finally:
            self._showing = False


AnyHub = Hub | RemoteHub
