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
from typing import Any, TypeVar

from pydantic import ValidationError

from orchestrator.client.agents import Agent, has_parts, members
from orchestrator.client.bindings import Bindings, Bound, MakeDeps, Target
from orchestrator.client.delays import Delays, Key
from orchestrator.client.delivery import RETRY_SECONDS, Ending, Sender
from orchestrator.client.functions import ToolCall, problems_in
from orchestrator.client.invoke import Ask, Rest, begin_tool, failure, screen
from orchestrator.client.nesting import OUTER, OuterCall
from orchestrator.client.output_defaults import with_defaults
from orchestrator.client.slots import Slots, Start
from orchestrator.client.sweeping import SWEEP_SECONDS, Sweeper
from orchestrator.model.errors import SegueError
from orchestrator.model.tools import Output
from orchestrator.system.presence import announce_closing, presence, remote_program
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.run.python_tools import (
    DelayCall,
    ProgramCall,
    ProgramCalls,
    ReturnCall,
    TakeCall,
    WatchCalls,
)
from orchestrator.verbs.verb import Update

_MOST_AT_ONCE = 10_000

log = logging.getLogger(__name__)

T = TypeVar("T")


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
        self._limited: dict[Key, tuple[ProgramCall, Slots, Start]] = {}
        """The running calls that hold one of their tool's slots, or wait for one."""
        self._delays = Delays()
        self._unwanted: set[Key] = set()
        """The running calls that their sessions have given up."""
        self._outer: dict[Key, tuple[str, OuterCall]] = {}
        """The running calls that have begun, and have no result yet, each with its `ToolCall.key`."""
        self._awaited: dict[Key, tuple[Future[Ending], asyncio.AbstractEventLoop]] = {}
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE, "segue-tool")
        self._lock, self.closing = threading.Lock(), threading.Event()
        self.sender = Sender(transport, self.closing)
        self._sweeper = Sweeper(transport, self.bindings, self.closing)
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

    def _target(self, call: ProgramCall) -> Target | str:
        target = self.bindings.target(call)
        return "" if isinstance(target, Target) and self._hands_back(target) else target

    def _hands_back(self, target: Target) -> bool:
        """A closing program still runs the calls of the agents that its running tools wait for."""
        outer = target.context.get(OUTER)
        return self.closing.is_set() and not any(outer is it for _, it in list(self._outer.values()))

    def claim(self, call: ProgramCall) -> str | None:
        """Asks for an offered call. If this program may not run it, returns why, which may be empty."""
        target = self._target(call)
        if isinstance(target, str):
            return target
        self._start()
        self.sender.send(TakeCall(session=call.session, called=call.called, program=self.bindings.program))
        return None

    def close(self) -> None:
        """Waits for running calls. Later calls are left for another copy of the program."""
        with self._lock:
            if self._home and self._background:
                announce_closing(self._home / "scratch", self.bindings.program)
            self.closing.set()
        for key, (call, _, _) in list(self._limited.items()):
            if not isinstance(self._target(call), Target):
                self._leave_queue(key)
        if running := len(self._running):
            log.warning("Waiting for %d running tool call(s), to keep the results.", running)
        for thread in self._background:
            thread.join()
        self._threads.shutdown()
        self.sender.threads.shutdown()
        self._presence.close()
        self._sweeper.free_all(tell_server=not self._home)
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
                time.sleep(RETRY_SECONDS if not self._done else 0)

    def _sweep(self) -> None:
        """Cancels calls whose event loop has closed, reports lasting delays and frees bindings."""
        while not self._done:
            if self.closing.wait(SWEEP_SECONDS):
                time.sleep(SWEEP_SECONDS / 10)
            for work, loop in list(self._awaited.values()):
                if loop.is_closed():
                    with suppress(RuntimeError):
                        work.cancel()
            for session, called in self._delays.to_tell():
                self.sender.send(DelayCall(session=session, called=called))
            self._sweeper.sweep()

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
            if (key := (session, called)) in self._running:
                self._unwanted.add(key)
                self._leave_queue(key)
            if (begun := self._outer.get(key)) and all(call.key != begun[0] for call in calls):
                begun[1].give_up()  # Not if it is offered again, since the next try resumes what this began.
            if awaited := self._awaited.get(key):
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
            self.sender.send(ReturnCall(session=call.session, called=call.called, unfinished="declined"))

    def _begin(self, call: ProgramCall) -> None:
        target = self._target(call)
        if isinstance(target, str):
            self._refuse(call, target)
            return
        self._running.add(key := (call.session, call.called))
        function = target.agent._functions.get(call.tool)
        if function and (function.slots or function.has_predicate):
            self._delays.add(key)
        if function and function.slots:
            self._limited[key] = call, function.slots, (start := partial(self._launch, call, target))
            function.slots.take(start)
            if self._hands_back(target):
                self._leave_queue(key)
        else:
            self._launch(call, target)

    def _leave_queue(self, key: Key) -> None:
        """Hands a call back if it still waits for a slot."""
        if (found := self._limited.get(key)) and found[1].withdraw(found[2]):
            del self._limited[key]
            self._finish_soon(found[0], "declined")

    def _launch(self, call: ProgramCall, target: Target) -> None:
        function, context = target.agent._functions.get(call.tool), target.context.copy()
        context.run(OUTER.set, outer := OuterCall(call.labels, call.caller))
        self._outer[call.session, call.called] = call.key, outer
        try:
            if function and function.is_async and not target.make_deps:
                about = self._about(call, target)
                context.run(self._await, call, target, self._run_on_loop(call, target, about))
            else:
                self._threads.submit(context.run, self._run, call, target)
        except RuntimeError:  # The interpreter is ending, or the caller's loop has closed.
            self._finish_soon(call, "declined")

    def _about(self, call: ProgramCall, target: Target) -> ToolCall:
        about: ToolCall = ToolCall(
            call.key, call.session, target.deps, call.caller, call.labels, call.token or None
        )
        if target.make_deps:
            return replace(about, deps=self._resolved(target.make_deps(about), target))
        return about

    def _resolved(self, value: Awaitable[T] | T, target: Target) -> T:
        """Blocks until an awaitable has run on the event loop."""
        if inspect.isawaitable(value):
            return asyncio.run_coroutine_threadsafe(_value_of(value), self._loop(target)).result()
        return value

    def _call(self, call: ProgramCall, target: Target, about: ToolCall) -> Ending | Rest:
        if (call.session, call.called) in self._unwanted:  # Its predicate or its `deps` took a while.
            return "declined"
        return begin_tool(target.agent, call.tool, call.arguments, about)

    async def _run_on_loop(self, call: ProgramCall, target: Target, about: ToolCall) -> Ending:
        held: Ending | None = await it if inspect.isawaitable(it := _screen(call, target, about)) else it
        if not held and self._delays.end((call.session, call.called)):
            held = await in_thread(partial(self.sender.ask_to_begin, call))
        begun = held or self._call(call, target, about)
        return await begun if isinstance(begun, Coroutine) else begun

    def _run(self, call: ProgramCall, target: Target) -> None:
        begun: Ending | Rest
        try:
            if call.tool:
                about = self._about(call, target)
                held: Ending | None = self._resolved(_screen(call, target, about), target)
                if not held and self._delays.end((call.session, call.called)):
                    held = self.sender.ask_to_begin(call)
                begun = held or self._call(call, target, about)
            else:
                begun = _check_output(target.agent, call.arguments)
            if isinstance(begun, Coroutine):
                self._await(call, target, begun)
                return
        except BaseException as error:
            begun = failure(call.tool or call.agent, error)
        self._finish(call, begun)

    def _await(self, call: ProgramCall, target: Target, rest: Coroutine[Any, Any, Ending]) -> None:
        """The task gets a copy of the current context."""
        key, loop = (call.session, call.called), self._loop(target)

        def ended(work: Future[Ending]) -> None:
            del self._awaited[key]
            error = None if work.cancelled() else work.exception()
            self._finish_soon(
                call, failure(call.tool, error) if error else "lost" if work.cancelled() else work.result()
            )

        work = asyncio.run_coroutine_threadsafe(rest, loop)
        self._awaited[key] = work, loop
        work.add_done_callback(ended)

    def _finish_soon(self, call: ProgramCall, ending: Ending) -> None:
        try:
            self.sender.threads.submit(self._finish, call, ending)
        except RuntimeError:  # The interpreter is ending.
            self._finish(call, ending)

    def _finish(self, call: ProgramCall, ending: Ending) -> None:
        key = call.session, call.called
        self._delays.end(key)
        self._outer.pop(key, None)
        release = limited[1].release if (limited := self._limited.pop(key, None)) else lambda: None
        try:
            self.sender.answer(call, ending, release)
        finally:
            self._running.discard(key)
            self._unwanted.discard(key)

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


def _screen(
    call: ProgramCall, target: Target, about: ToolCall
) -> Ask | Output | Awaitable[Ask | None] | None:
    function = target.agent._functions[call.tool]
    return screen(function, call.arguments, about, approved=call.approved, edited=call.edited)


def _check_output(agent: Agent, reply: str) -> Output:
    assert agent._output
    try:
        value = agent._output.model_validate_json(reply)
    except ValidationError as error:
        return Output(problems_in(error), error=True)
    return Output(with_defaults(value, reply))


async def _value_of(work: Awaitable[T]) -> T:
    return await work


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        loop.run_forever()
