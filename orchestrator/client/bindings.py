"""This module keeps what each call of the client brought, and finds the code for a session's call."""

import asyncio
import contextvars
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from orchestrator.client.agents import Agent, has_parts, identity_of, members, parts_of
from orchestrator.client.functions import ToolCall
from orchestrator.client.identity import fingerprint
from orchestrator.client.nesting import InnerWait
from orchestrator.model.binding import Binding, defining, digest
from orchestrator.model.errors import Remedy
from orchestrator.verbs.run.bindings import StandsBy, StandsIn
from orchestrator.verbs.run.earlier_runs import MadeBy
from orchestrator.verbs.run.follow import Began
from orchestrator.verbs.run.python_tools import ProgramCall
from orchestrator.verbs.verb import Update

LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("loop", default=None)
"""The event loop of the caller, if it has one. Async tools run on it."""

MakeDeps = Callable[[ToolCall[None]], Any]

REMEMBERED = 1000
"""The most sessions whose agent is kept alive for a `send` that names none."""


@dataclass(eq=False)
class Bound:
    """What one `run`, `send`, `spawn`, `wait` or `batch` brought. It is kept for as long as its turn lasts.

    Send `record` with the verb, pass the verb's updates to `observe`, and call `release` when it is over.
    None of these blocks.
    """

    bindings: "Bindings"
    record: Binding | None
    """None if this program has nothing for the turn."""
    agent: Agent | None
    deps: object = None
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    owner: str | None = None
    """The session or batch, once the verb has named it."""
    inner: InnerWait | None = None
    """Set if a tool made the call, and waits for it."""
    code: str | None = None
    made_by: str = ""
    standing_by: bool = False

    def may_take_over(self, remedy: Remedy | None) -> bool:
        """Whether to send the verb again, since the program that it left the turn to has failed that."""
        again = self.standing_by and remedy is not None and remedy.action == "run_program"
        self.standing_by &= not again
        return again

    def observe(self, update: Update) -> None:
        if isinstance(update, StandsBy):
            self.standing_by = True
        if self.inner:
            self.inner.observe(update)
        if isinstance(update, MadeBy):
            self.made_by = update.definition
        if isinstance(update, StandsIn):
            self.code = update.code
        if isinstance(update, Began | StandsIn):
            self.owner = update.session
            if self.agent and not self.standing_by:
                self.bindings.remember(update.session, self.agent, self.code)

    def release(self) -> None:
        if self.inner:
            self.inner.end()
        if self.record:
            self.bindings.release(self.record.id)


class Served(NamedTuple):
    agent: Agent
    deps: MakeDeps | None
    loop: asyncio.AbstractEventLoop | None


class Target(NamedTuple):
    """The agent whose tool a call runs, and what it runs with."""

    agent: Agent
    context: contextvars.Context
    loop: asyncio.AbstractEventLoop | None
    deps: object = None
    make_deps: MakeDeps | None = None


class Bindings:
    def __init__(self) -> None:
        self.program = ""
        self._lock = threading.Lock()
        self._bound: dict[str, Bound] = {}
        self._released: list[str] = []
        self._served: list[Served] = []
        self._given = WeakValueDictionary[str, Agent]()
        """Every agent that this client was given, and that the program still has, by `Code.id`."""
        self._sessions = OrderedDict[str, tuple[str, Agent]]()
        """Recent sessions' agents, each with the `Code.id` that it stands for."""
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def has_code(self) -> bool:
        return bool(self._given)

    def add(self, agent: Agent | None, deps: object) -> Bound:
        code, has_deps = agent._id if agent else "", deps is not None
        record = Binding(program=self.program, id=secrets.token_hex(8), code=code, deps=has_deps)
        with self._lock:
            self._loop = LOOP.get() or self._loop
            if agent:
                self._given[code] = agent
            bound = self._bound[record.id] = Bound(self, record, agent, deps)
        return bound

    def release(self, id: str) -> None:
        with self._lock:
            if (bound := self._bound.get(id)) and bound.owner:
                self._released.append(id)
            else:
                self._bound.pop(id, None)

    def released(self) -> list[str]:
        """Returns the bindings whose verbs have ended since the last call. Their turns may go on."""
        with self._lock:
            found, self._released = self._released, []
        return found

    def owners(self, ids: Iterable[str] | None = None) -> dict[str, str]:
        ids = list(self._bound) if ids is None else ids
        return {id: bound.owner for id in ids if (bound := self._bound.get(id)) and bound.owner}

    def free(self, ids: Iterable[str]) -> None:
        with self._lock:
            for id in ids:
                self._bound.pop(id, None)

    def remember(self, session: str, agent: Agent, code: str | None = None) -> None:
        with self._lock:
            if has_parts(agent):
                self._given[agent._id] = agent
            self._sessions[session] = agent._id if code is None else code, agent
            self._sessions.move_to_end(session)
            if len(self._sessions) > REMEMBERED:
                self._sessions.popitem(last=False)

    def share(self, source: str, copy: str | None) -> None:
        """Gives a fork or a merge the agent of its source."""
        if copy and (known := self._sessions.get(source)):
            self.remember(copy, known[1], known[0])

    def forget(self, sessions: Iterable[str]) -> None:
        """Drops everything that was kept for purged sessions."""
        gone = set(sessions)
        with self._lock:
            for session in gone:
                self._sessions.pop(session, None)
            self._bound = {id: bound for id, bound in self._bound.items() if bound.owner not in gone}

    def serve(self, top: Agent, deps: MakeDeps | None) -> None:
        for agent in members(top).values():
            prints = {tool: fingerprint(part) for tool, part in parts_of(agent).items()}
            agent._served = agent._served or {tool: it for tool, it in prints.items() if it}
        with self._lock:
            self._given[top._id] = top
            others = [each for each in self._served if each.agent is not top]
            self._served = [Served(top, deps, LOOP.get()), *others]

    def agents_of(self, code: str, *sessions: str | None) -> Iterator[Agent]:
        """Yields this program's objects for the agent that a session has now."""
        for session in sessions:
            if (known := self._sessions.get(session or "")) and known[0] == code:
                yield known[1]
        if agent := self._given.get(code):
            yield agent

    def output_agent(self, name: str, version: str, tops: Iterable[Agent]) -> Agent | None:
        served = (each.agent for each in self._served if _version(each.agent, name) == version)
        return next((found for top in (*tops, *served) if (found := members(top).get(name))), None)

    def target(self, call: ProgramCall) -> Target | str:
        """Returns what runs the call here, or else why nothing may. That is empty if it is not our agent."""
        refusal, own = "", list(self.agents_of(call.code, call.session, call.root))
        bound = self._bound.get(call.binding)
        for target in self._candidates(call, bound, own):
            top = target.agent
            if (agent := members(top).get(call.agent)) is None:
                continue
            problem = _difference(top, agent, call)
            if not (problem or top in own or (bound and top is bound.agent)):
                problem = _other_code(agent, call)
            if not problem and call.tool and call.deps and target.deps is None and not target.make_deps:
                problem = "The turn has `deps`, and this program has none for it."
            if not problem:
                return target._replace(agent=agent)
            refusal = refusal or problem
        return refusal

    def _candidates(self, call: ProgramCall, bound: Bound | None, own: list[Agent]) -> Iterator[Target]:
        """Only the turn's own binding lends its context and `deps`. Anything else gets a clean context."""
        if bound and _is_open(loop := bound.context.get(LOOP)):
            for top in (*filter(None, [bound.agent]), *own, *(each.agent for each in self._served)):
                yield Target(top, bound.context, loop, bound.deps, self._maker(top, bound))
        for top, make, loop in self._served:
            if _is_open(loop):
                yield Target(top, contextvars.Context(), loop, None, make)
        if call.home == self.program or call.session in self._sessions or call.root in self._sessions:
            for top in own:
                yield Target(top, contextvars.Context(), self._loop if _is_open(self._loop) else None)

    def _maker(self, top: Agent, bound: Bound) -> MakeDeps | None:
        """A call that brought no `deps` gets those with which this program serves the same agent."""
        served = (each.deps for each in self._served if each.agent is top)
        return next(served, None) if bound.deps is None else None


def _is_open(loop: asyncio.AbstractEventLoop | None) -> bool:
    return not (loop and loop.is_closed())


def _version(top: Agent, name: str) -> str | None:
    return (agent.version or top.version) if (agent := members(top).get(name)) else None


def _difference(top: Agent, agent: Agent, call: ProgramCall) -> str:
    if (version := agent.version or top.version) != call.version:
        return f"This program has {f'version {version}' if version else 'no version'} of {agent.name}."
    if call.tool not in parts_of(agent):
        return f"This program's {agent.name} has no {call.tool or 'output type'}."
    if call.tool and digest(defining(agent._functions[call.tool].entry())) != call.definition:
        return f"This program's {call.tool} has another description, schema or need for approval."
    return ""


def _other_code(agent: Agent, call: ProgramCall) -> str:
    """A session that no `Agent` object is recorded for has no caller's closure to be mixed up with."""
    if not call.code or (call.identity and call.identity == identity_of(agent, call.tool, call.code)):
        return ""
    return f"This program's {call.tool or 'output type'} may not be the code that the session was given."
