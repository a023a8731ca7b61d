"""This module defines `AsyncClient`, which is `Client` for asyncio programs."""

import asyncio
import contextvars
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar, get_args

from orchestrator.client.agents import Agent
from orchestrator.client.api import Client
from orchestrator.client.base import CANCELLED, File
from orchestrator.client.bindings import LOOP
from orchestrator.client.functions import ToolCall
from orchestrator.client.running import terminated
from orchestrator.client.steps import Blocking, Mailbox, Steps
from orchestrator.client.updates import ResultUpdate
from orchestrator.system.threads import future_in_thread, in_thread
from orchestrator.verbs.run.follow import Result

P = ParamSpec("P")
R = TypeVar("R")

Pool = Literal["read", "send", "answer"]
"""Each has its own threads, since a command may wait for the engine to start, and an answer for an actor."""
_THREADS = 8


def _call_context(cancelled: threading.Event) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(LOOP.set, asyncio.get_running_loop())
    context.run(CANCELLED.set, cancelled)
    return context


def _submit(pool: ThreadPoolExecutor | None, work: Callable[[], R]) -> Future[R]:
    """Without a pool, the work gets a thread of its own."""
    if pool:
        with suppress(RuntimeError):  # The client is closed, which the work will report.
            return pool.submit(work)
    return future_in_thread(work)


async def _cancellable(work: Callable[[], R], pool: ThreadPoolExecutor | None) -> R:
    """Runs a blocking client call. Cancelling ends the wait, and not the session."""
    run = functools.partial(_call_context(cancelled := threading.Event()).run, work)
    try:
        return await asyncio.wrap_future(_submit(pool, run))
    except asyncio.CancelledError:
        cancelled.set()
        raise


async def _drive(
    steps: Steps[R], first: ThreadPoolExecutor | None, rest: ThreadPoolExecutor
) -> AsyncGenerator[R, None]:
    """Runs each step on a pool, and waits between them on the event loop."""
    context = _call_context(cancelled := threading.Event())
    advance = functools.partial(context.run, lambda: next(steps, None))
    work = _submit(first, advance)
    try:
        while (step := await asyncio.wrap_future(work)) is not None:
            if isinstance(step, Mailbox):
                await step.wait()
            else:
                for value in step:
                    yield value
            work = _submit(rest, advance)
    finally:
        if not work.done():
            cancelled.set()
        work.add_done_callback(lambda _: steps.close())


Method = Callable[Concatenate[Client, P], R]
AsyncMethod = Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]


def _awaited(method: Method[P, R]) -> AsyncMethod[P, R]:
    """For a method that never waits for a session."""

    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _cancellable(lambda: method(self._client, *args, **kwargs), self._pools["read"])

    return call


def _threaded(method: Method[P, R]) -> AsyncMethod[P, R]:
    """For a method that may block for long, as until a safe point, and so must not occupy a pool."""

    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await _cancellable(lambda: method(self._client, *args, **kwargs), None)

    return call


def _watched(method: Method[P, Result[R]], pool: Pool | None) -> AsyncMethod[P, Result[R]]:
    """For a method that sends a command, on `pool`, and then waits for a turn."""

    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Result[R]:
        steps = self._client._turn_steps(lambda: method(self._client, *args, **kwargs), live=False)
        async with aclosing(
            _drive(steps, self._pools[pool] if pool else None, self._pools["read"])
        ) as updates:
            last = await anext(updates)
        assert isinstance(last, ResultUpdate)
        return last.result

    return call


def _iterated(
    method: Method[P, Iterator[R]], pool: Pool
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[R, None]]:
    @functools.wraps(method)
    def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[R, None]:
        values = method(self._client, *args, **kwargs)
        assert isinstance(values, Blocking)
        return _drive(values.steps, self._pools[pool], self._pools["read"])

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
        self._pools = {name: ThreadPoolExecutor(_THREADS, f"segue-{name}") for name in get_args(Pool)}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Waits for the tools that are running here. Sessions go on, unless the engine is in this process."""
        await in_thread(self._client.close)
        for pool in self._pools.values():
            pool.shutdown(wait=False)

    async def serve(
        self, agent: Agent, *, deps: Callable[[ToolCall[None]], object] | None = None, block: bool = True
    ) -> None:
        """Like `Client.serve`. Async tools run on this event loop."""
        await _awaited(Client.serve)(self, agent, deps=deps, block=False)
        if block:
            with terminated() as asked:
                while not (asked or self._client._tools.closing.is_set()):
                    await asyncio.sleep(0.25)
                if asked:
                    await in_thread(self._client._tools.close)

    events = _iterated(Client.events, "read")
    stream = _iterated(Client.stream, "send")
    run = _watched(Client.run, "send")
    send = _watched(Client.send, "send")
    spawn = _watched(Client.spawn, None)  # It waits for the parent's next safe point.
    wait = _watched(Client.wait, "send")
    upgrade = _watched(Client.upgrade, "send")
    interrupt = _threaded(Client.interrupt)
    approvals = _awaited(Client.approvals)
    approve = _watched(Client.approve, "answer")
    deny = _watched(Client.deny, "answer")
    budget = _threaded(Client.budget)
    batch = _threaded(Client.batch)
    evaluate = _threaded(Client.evaluate)
    whatif = _threaded(Client.whatif)
    bisect = _threaded(Client.bisect)
    signal = _threaded(Client.signal)
    queued = _awaited(Client.queued)
    withdraw = _threaded(Client.withdraw)
    schedule = _threaded(Client.schedule)
    schedules = _awaited(Client.schedules)
    show_schedule = _awaited(Client.show_schedule)
    run_schedule = _threaded(Client.run_schedule)
    pause_schedule = _threaded(Client.pause_schedule)
    resume_schedule = _threaded(Client.resume_schedule)
    remove_schedule = _threaded(Client.remove_schedule)
    sessions = _awaited(Client.sessions)
    history = _awaited(Client.history)
    context = _awaited(Client.context)
    cost = _awaited(Client.cost)
    request = _awaited(Client.request)
    verify = _awaited(Client.verify)
    search = _awaited(Client.search)
    why = _awaited(Client.why)
    pin = _threaded(Client.pin)
    unpin = _threaded(Client.unpin)
    compact = _threaded(Client.compact)
    undo_compaction = _threaded(Client.undo_compaction)
    fork = _threaded(Client.fork)
    merge = _threaded(Client.merge)
    transfer = _threaded(Client.transfer)
    import_file = _threaded(Client.import_file)
    export = _awaited(Client.export)
    diff = _awaited(Client.diff)
    rewind = _threaded(Client.rewind)
    review = _threaded(Client.review)
    land = _threaded(Client.land)
    rerun = _threaded(Client.rerun)
    purge = _threaded(Client.purge)
    backup = _threaded(Client.backup)
    status = _awaited(Client.status)
    up = _threaded(Client.up)
    down = _threaded(Client.down)
