"""This module runs Python tools inside the user's program when a session calls them."""

import asyncio
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.client.agents import Agent, has_parts, members
from orchestrator.client.bindings import Bindings, Bound, MakeDeps, Target
from orchestrator.client.functions import ToolCall, problems_in
from orchestrator.client.invoke import begin_tool, failure
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.tools import Output
from orchestrator.system.presence import presence, remote_program
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.run.python_tools import (
    FindUnused,
    Leave,
    ProgramCall,
    ProgramCalls,
    ReturnCall,
    TakeCall,
    WatchCalls,
)
from orchestrator.verbs.verb import Update

_MOST_AT_ONCE = 10_000
_SENDERS = 8
_RETRY_SECONDS = 1.0
_SWEEP_SECONDS, _LONGEST_SWEEP_SECONDS = 0.25, 30.0

log = logging.getLogger(__name__)

Key = tuple[str, int]
Rest = Coroutine[Any, Any, Output]


class _Stop(Exception):
    """Ends a watch, because the client is closing or serves more agents."""


class ToolRunner:
    """Watches for calls in one thread. A plain function gets a thread, and an async one a task."""

    def __init__(self, transport: Transport, home: Path | None) -> None:
        """`home` is None if the sessions are on a server."""
        self._transport, self._home, self.bindings = transport, home, Bindings()
        self._names: frozenset[str] = frozenset()
        """The agents whose calls this program may take over."""
        self._rescan = False
        self._seen: dict[str, set[int]] = {}
        self._refusals: set[str] = set()
        self._running: set[Key] = set()
        self._awaited: dict[Key, tuple[Future[Output], asyncio.AbstractEventLoop]] = {}
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE, "segue-tool")
        self._senders = ThreadPoolExecutor(_SENDERS, "segue-send")
        self._lock, self.closing = threading.Lock(), threading.Event()
        self._background: list[threading.Thread] = []
        self._presence = ExitStack()
        self._own_loop: asyncio.AbstractEventLoop | None = None

    def bind(self, agent: object = None, deps: object = None) -> Bound:
        """Keeps an agent, `deps` and the current context for a turn. Call it before the verb is sent."""
        given = agent if isinstance(agent, Agent) else None
        if deps is None and not (has_parts(given) if given else agent is None and self.bindings.has_code):
            return Bound(self.bindings, None, given)
        self._start()
        return self.bindings.add(given, deps)

    def serve(self, agent: Agent, deps: MakeDeps | None) -> None:
        self.bindings.serve(agent, deps)
        self.look_out_for(agent)

    def look_out_for(self, agent: Agent, again: bool = True) -> None:
        """Watches the calls of this agent that are offered to all. With `again`, also the waiting ones."""
        with self._lock:
            names = self._names.union(members(agent))
            self._names, self._rescan = names, self._rescan or again or names != self._names
        self._start()

    def claim(self, call: ProgramCall) -> str | None:
        """Asks for an offered call. If this program may not run it, returns why, which may be empty."""
        target = "" if self.closing.is_set() else self.bindings.target(call)
        if isinstance(target, str):
            return target
        self._start()
        self._send(TakeCall(session=call.session, called=call.called, program=self.bindings.program))
        return None

    def close(self) -> None:
        """Waits for running calls. Later calls are left for another copy of the program."""
        with self._lock:
            self.closing.set()
        if running := len(self._running):
            log.warning("Waiting for %d running tool call(s), to keep the results.", running)
        for thread in self._background:
            thread.join()
        self._threads.shutdown()
        self._senders.shutdown()
        self._presence.close()
        if (owners := self.bindings.owners()) and not self._home:
            with suppress(SegueError, OSError, _Stop):
                self._transport.call(
                    Leave(program=self.bindings.program, bindings=owners), self._unless_closing
                )
        self.bindings.free(owners)
        with self._lock:
            if loop := self._own_loop:
                loop.call_soon_threadsafe(loop.stop)
            self._own_loop = None

    def _start(self) -> None:
        with self._lock:
            if self._background or self.closing.is_set():
                return
            here = self._home and self._presence.enter_context(presence(self._home / "scratch"))
            self.bindings.program = here or remote_program()
            for work in (self._watch, self._sweep):
                self._background.append(threading.Thread(target=work, name="segue-calls", daemon=True))
                self._background[-1].start()

    @property
    def _done(self) -> bool:
        return self.closing.is_set() and not self._running

    def _watch(self) -> None:
        while not self._done:
            with self._lock:
                self._rescan, names = False, sorted(self._names)
            try:
                self._transport.call(WatchCalls(program=self.bindings.program, agents=names), self._observe)
            except _Stop:
                pass
            except (SegueError, OSError) as error:
                log.warning("Calls to this program's tools cannot be watched: %s", error)
                time.sleep(_RETRY_SECONDS if not self._done else 0)

    def _sweep(self) -> None:
        """Frees each binding once its turn has ended. One that is still in use is checked ever less often."""
        checks: dict[str, tuple[float, float]] = {}
        while not self._done:
            if self.closing.wait(_SWEEP_SECONDS):
                time.sleep(_SWEEP_SECONDS / 10)
            for work, loop in list(self._awaited.values()):
                if loop.is_closed():
                    with suppress(RuntimeError):
                        work.cancel()
            now = time.monotonic()
            checks |= dict.fromkeys(self.bindings.released(), (now, _SWEEP_SECONDS))
            due = {id: checks.pop(id)[1] for id in [id for id, (at, _) in checks.items() if at <= now]}
            if (owners := self.bindings.owners(due)) and not self.closing.is_set():
                with suppress(SegueError, OSError, _Stop):
                    self.bindings.free(
                        self._transport.call(FindUnused(bindings=owners), self._unless_closing)
                    )
            for id in self.bindings.owners(due):
                checks[id] = now + due[id], min(2 * due[id], _LONGEST_SWEEP_SECONDS)

    def _unless_closing(self, _: Update) -> None:
        if self.closing.is_set():
            raise _Stop

    def _observe(self, update: Update) -> None:
        if isinstance(update, ProgramCalls):
            gone: dict[str, list[ProgramCall]] = {name: [] for name in self._seen} if update.complete else {}
            for session, calls in (gone | update.calls).items():
                self._update(session, calls)
        if self._done or self._rescan:
            raise _Stop

    def _update(self, session: str, calls: list[ProgramCall]) -> None:
        seen, ours = self._seen.pop(session, set()), {call.called for call in calls if call.program}
        if ours:
            self._seen[session] = ours
        for called in seen - ours:  # Its turn was interrupted, or ran out of time.
            if awaited := self._awaited.get((session, called)):
                with suppress(RuntimeError):  # Its loop is closed.
                    awaited[0].cancel()
        for call in calls:
            if call.program and call.called not in seen:
                self._begin(call)
            elif not call.program and (refusal := self.claim(call)) is not None:
                self._refuse(call, refusal)

    def _refuse(self, call: ProgramCall, refusal: str) -> None:
        if refusal and refusal not in self._refusals:
            self._refusals.add(refusal)
            log.warning("A call of session %s is left to another program. %s", call.session, refusal)
        if call.program or call.reserved:
            self._send(ReturnCall(session=call.session, called=call.called, unfinished="declined"))

    def _begin(self, call: ProgramCall) -> None:
        target = "" if self.closing.is_set() else self.bindings.target(call)
        if isinstance(target, str):
            self._refuse(call, target)
            return
        self._running.add(key := (call.session, call.called))
        function = target.agent._functions.get(call.tool)
        try:
            if function and inspect.iscoroutinefunction(function._function) and not target.make_deps:
                target.context.copy().run(self._await, call, target, self._run_on_loop(call, target))
            else:
                self._threads.submit(target.context.copy().run, self._run, call, target)
        except RuntimeError:  # The interpreter is ending, or the caller's loop has closed.
            self._running.discard(key)
            self._refuse(call, "")

    def _first_step(self, call: ProgramCall, target: Target) -> Output | Rest:
        agent = target.agent
        if agent._output and not call.tool:
            try:
                agent._output.model_validate_json(call.arguments)
            except ValidationError as error:
                return Output(problems_in(error), error=True)
            return Output("")
        about: ToolCall = ToolCall(call.key, call.session, target.deps, call.caller, call.labels)
        if target.make_deps:
            if inspect.isawaitable(deps := target.make_deps(about)):
                deps = asyncio.run_coroutine_threadsafe(_value_of(deps), self._loop(target)).result()
            about = replace(about, deps=deps)
        return begin_tool(agent, call.tool, call.arguments, about)

    async def _run_on_loop(self, call: ProgramCall, target: Target) -> Output:
        begun = self._first_step(call, target)
        return begun if isinstance(begun, Output) else await begun

    def _run(self, call: ProgramCall, target: Target) -> None:
        try:
            if not isinstance(begun := self._first_step(call, target), Output):
                self._await(call, target, begun)
                return
        except BaseException as error:
            begun = failure(call.tool or call.agent, error)
        self._finish(call, begun)

    def _await(self, call: ProgramCall, target: Target, rest: Rest) -> None:
        """The task gets a copy of the current context."""
        key, loop = (call.session, call.called), self._loop(target)

        def ended(work: Future[Output]) -> None:
            del self._awaited[key]
            error = None if work.cancelled() else work.exception()
            output = failure(call.tool, error) if error else None if work.cancelled() else work.result()
            try:
                self._senders.submit(self._finish, call, output)
            except RuntimeError:  # The interpreter is ending.
                self._finish(call, output)

        work = asyncio.run_coroutine_threadsafe(rest, loop)
        self._awaited[key] = work, loop
        work.add_done_callback(ended)

    def _finish(self, call: ProgramCall, output: Output | None) -> None:
        """`output` is None if the call was cancelled."""
        answer = partial(ReturnCall, session=call.session, called=call.called)
        try:
            if output:
                self._deliver(answer(text=output.text, error=output.error, images=output.images))
            else:
                self._deliver(answer(unfinished="lost"))
        finally:
            self._running.discard((call.session, call.called))

    def _send(self, verb: TakeCall | ReturnCall) -> None:
        try:
            self._senders.submit(self._deliver, verb)
        except RuntimeError:  # The interpreter is ending.
            self.closing.set()
            self._deliver(verb)

    def _deliver(self, verb: TakeCall | ReturnCall) -> None:
        """Tries until the verb is stored, its session is gone, or the client closes."""
        while True:
            try:
                return self._transport.call(verb)
            except (SegueError, OSError) as error:
                log.warning("Session %s cannot be told about its call: %s", verb.session, error)
                if isinstance(error, BadInput) or self.closing.wait(_RETRY_SECONDS):
                    return None

    def _loop(self, target: Target) -> asyncio.AbstractEventLoop:
        """Returns the caller's event loop, or else one that all async tools share, with their connections."""
        if target.loop:
            return target.loop
        with self._lock:
            if self._own_loop is None:
                self._own_loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_run_loop, args=[self._own_loop], name="segue-loop", daemon=True
                ).start()
            return self._own_loop


async def _value_of(work: Awaitable[object]) -> object:
    return await work


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        loop.run_forever()
