"""This module runs Python tools inside the user's program when a session calls them."""

import asyncio
import contextvars
import logging
import secrets
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from orchestrator.client.agents import Agent, members
from orchestrator.client.functions import ToolCall, problems_in
from orchestrator.client.invoke import failure, run_tool
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.tools import Output
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.run.python_tools import ProgramCall, ProgramCalls, ReturnCall, TakeCall, WatchCalls
from orchestrator.verbs.verb import Update

LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("loop", default=None)
"""The event loop of the caller, if it has one. Async tools run on it."""

_MOST_AT_ONCE = 10_000
_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)

Key = tuple[str, int]


class _Closed(Exception):
    pass


@dataclass(frozen=True)
class BoundAgents:
    """An agent and its sub-agents, with the context variables of the caller that passed them in."""

    agents: dict[str, Agent]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    @property
    def runs_here(self) -> bool:
        return any(agent._functions or agent._output for agent in self.agents.values())

    def has(self, call: ProgramCall) -> bool:
        agent = self.agents.get(call.agent)
        return bool(agent and (call.tool in agent._functions if call.tool else agent._output))

    @property
    def usable(self) -> bool:
        return not ((loop := self.context.get(LOOP)) and loop.is_closed())


class ToolRunner:
    """Watches for tool calls in one thread, and runs each call in another."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._name = transport, secrets.token_hex(8) if transport.remote else None
        self.bound: dict[str, BoundAgents] = {}
        """The agents of each session or batch. Two sessions may have different tools of one name."""
        self._served: list[BoundAgents] = []
        self._told = ProgramCalls(program="", calls=[])
        self._seen: set[Key] = set()
        self._running: dict[Key, Future[None]] = {}
        self._awaited: dict[Key, Future[Output]] = {}
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE, "segue-tool")
        self._lock, self.closing = threading.Lock(), threading.Event()
        self._watcher: threading.Thread | None = None
        self._own_loop: asyncio.AbstractEventLoop | None = None

    def bind(self, name: str | None, agent: Agent) -> None:
        """Binds the agent to a session or batch or, without `name`, to all that run an agent of its name."""
        code = BoundAgents(members(agent))
        if name is None:
            self._served.insert(0, code)
        else:
            self.bound[name] = code
        with self._lock:
            if code.runs_here and self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="segue-calls", daemon=True)
                self._watcher.start()

    def code_for(self, call: ProgramCall) -> BoundAgents | None:
        own = (self.bound.get(name or "") for name in (call.session, call.root, call.batch))
        found = (*own, *(code for code in self._served if code.has(call)))
        return next((code for code in found if code and code.usable), None)

    def agent(self, name: str, *owners: str | None) -> Agent | None:
        found = (*(self.bound.get(owner or "") for owner in owners), *self._served)
        return next((code.agents[name] for code in found if code and name in code.agents), None)

    def share(self, source: str, copy: str | None) -> None:
        """Binds a fork or a merge to the same agents as its source."""
        if copy and (code := self.bound.get(source)):
            self.bound.setdefault(copy, code)

    def close(self) -> None:
        """Waits for running calls. Later calls are left for another copy of the program."""
        self.closing.set()
        if running := sum(not work.done() for work in [*self._running.values()]):
            log.warning("Waiting for %d running tool call(s), to keep the results.", running)
        self._threads.shutdown()
        if self._watcher:
            self._watcher.join()
        if loop := self._own_loop:
            loop.call_soon_threadsafe(loop.stop)

    def _watch(self) -> None:
        while True:
            try:
                self._transport.call(WatchCalls(program=self._name), self._observe)
            except _Closed:
                return
            except (SegueError, OSError) as error:
                log.warning("Calls to this program's tools cannot be watched: %s", error)
                if self.closing.wait(_RETRY_SECONDS):
                    return

    def _observe(self, update: Update) -> None:
        if isinstance(update, ProgramCalls):
            self._told = update
        now = {(call.session, call.called): call for call in self._told.calls}
        self._seen &= now.keys()
        self._running = {key: work for key, work in self._running.items() if not work.done()}
        for key, awaited in list(self._awaited.items()):
            if key not in now:  # Its turn was interrupted, or ran out of time.
                awaited.cancel()
        for key, call in now.items():
            # A failure here is retried at the next update.
            with suppress(SegueError):
                if key not in self._seen and self._begin(key, call):
                    self._seen.add(key)
        if self.closing.is_set() and not self._running:
            raise _Closed

    def _begin(self, key: Key, call: ProgramCall) -> bool:
        code = None if self.closing.is_set() else self.code_for(call)
        if not call.program:
            if code:
                self._transport.call(
                    TakeCall(session=call.session, called=call.called, program=self._told.program)
                )
            return code is not None
        if code:
            try:
                self._running[key] = self._threads.submit(code.context.copy().run, self._run, key, code, call)
                return True
            except RuntimeError:  # The interpreter is ending.
                self.closing.set()
        self._transport.call(ReturnCall(session=call.session, called=call.called, unfinished="declined"))
        return True

    def _run(self, key: Key, code: BoundAgents, call: ProgramCall) -> None:
        try:
            output = self._answer(key, code, call)
        except BaseException as error:
            output = failure(call.tool or call.agent, error)
        answer: dict[str, Any] = (
            {"text": output.text, "error": output.error, "images": output.images}
            if output
            else {"unfinished": "lost"}
        )
        while True:
            try:
                return self._transport.call(ReturnCall(session=call.session, called=call.called, **answer))
            except (SegueError, OSError) as error:
                log.warning("The result of %s cannot be stored: %s", call.tool or call.agent, error)
                if isinstance(error, BadInput) or self.closing.wait(_RETRY_SECONDS):
                    return None

    def _answer(self, key: Key, code: BoundAgents, call: ProgramCall) -> Output | None:
        """Returns None if the call was cancelled."""
        if not code.has(call):
            return Output(f"The program no longer has {call.tool or 'this output type'}.", error=True)
        agent = code.agents[call.agent]
        if agent._output and not call.tool:
            try:
                agent._output.model_validate_json(call.arguments)
            except ValidationError as error:
                return Output(problems_in(error), error=True)
            return Output("")

        def wait(work: Coroutine[Any, Any, Output]) -> Output:
            self._awaited[key] = asyncio.run_coroutine_threadsafe(work, self._loop())
            return self._awaited[key].result()

        try:
            return run_tool(agent, call.tool, call.arguments, ToolCall(call.key, call.session), wait)
        except CancelledError:
            return None
        finally:
            self._awaited.pop(key, None)

    def _loop(self) -> asyncio.AbstractEventLoop:
        """Returns the caller's event loop, or else one that all async tools share, with their connections."""
        if loop := LOOP.get():
            return loop
        with self._lock:
            if self._own_loop is None:
                self._own_loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_run_loop, args=[self._own_loop], name="segue-loop", daemon=True
                ).start()
            return self._own_loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with closing(loop):
        loop.run_forever()
