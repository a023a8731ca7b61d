"""The walk through a session and its sub-agents, in the order that things happened."""

import asyncio
import heapq
import os
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.agent_file import coder
from orchestrator.config.core_tools import CORE_TOOLS
from orchestrator.config.names import CODER
from orchestrator.context.gauge import rough, trigger
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, Result
from orchestrator.model.team import Permissions, Team
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.tools.registry import preview
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.rerun.definitions import choice_in, denial, difference, opening, timeless
from orchestrator.verbs.rerun.live_tools import LiveTools
from orchestrator.verbs.verb import Data, SessionRequest

_GIVING_TEAMS = ("session_started", "session_changed")
_RESHAPING = (
    "force_handoff",
    "max_consecutive_tool_calls",
    "hooks",
    "redaction",
    "max_tool_result_tokens",
    "max_old_tool_call_tokens",
    "num_history_items",
)
"""These shape a turn in ways that a recording cannot show, so any change to them counts."""


class ProgramResult(Data):
    """A call that only the caller's own code can run again."""

    session: str
    agent: str
    request: int
    call: Call
    text: str


@dataclass(frozen=True)
class Replayed:
    same: bool
    requests: int
    """How many the recording has, those of sub-agents and summaries too."""
    first_difference: int | None = None
    """The request's number in `session`."""
    session: str | None = None
    diff: str = ""
    notes: list[str] = field(default_factory=list)
    program_results: list[ProgramResult] = field(default_factory=list)


class ReadAgentFile(SessionRequest):
    """The path of the file that the session's agents came from."""

    access = "read"

    def handle(self, connection: Connection) -> str:
        events = connection.archive.reader.scan(connection.archive.resolve(self.session), _GIVING_TEAMS)
        given = (it.setup if isinstance(it, e.SessionStarted) else it for it in map(decode, events))
        paths = [it.team.path for it in given if isinstance(it, e.Setup | e.SessionChanged) and it.team]
        if not (paths and os.path.isfile(paths[-1])):
            raise BadInput("The file that its agent came from is not here.", "Name one with --agent-file.")
        return CODER if paths[-1] == str(coder.FILE) else paths[-1]


class Rerun(SessionRequest):
    access = "local"
    team: Team
    live_tools: bool = False
    cwd: Path | None = None
    """Stands for the recorded directory."""

    def handle(self, connection: Connection) -> Replayed:
        with tempfile.TemporaryDirectory(prefix="segue-rerun-", ignore_cleanup_errors=True) as scratch:
            return asyncio.run(_Walk(connection, self, Path(scratch)).run())


class _Walk:
    def __init__(self, connection: Connection, verb: Rerun, scratch: Path) -> None:
        self._archive, self._env, self._team = connection.archive, connection.env, verb.team
        self._session = self._archive.resolve(verb.session)
        recorded = Path(self._archive.info(self._session).cwd)
        self._cwd = verb.cwd or (recorded if recorded.is_dir() else Path.cwd())
        self._live = LiveTools(connection, self._session, self._cwd, scratch) if verb.live_tools else None
        self._states: dict[str, State] = {}
        self._compared: dict[str, object] = {}
        self._programs: list[ProgramResult] = []
        self._notes: dict[str, None] = {}

    async def run(self) -> Replayed:
        archive, lineage = self._archive, self._archive.lineage()
        states = {
            id: State(id) for id in (self._session, *(it.session for _, it in archive.tree(self._session)))
        }
        logs = [[(stored.at, id, stored) for stored in archive.reader.events(id)] for id in states]
        count = sum(stored.type == "request_sent" for log in logs for _, _, stored in log)
        if not count:
            raise BadInput(f"Session {self._session} made no request, so there is nothing to play.")
        found, self._states = Replayed(True, count), states
        try:
            for _, id, stored in heapq.merge(*logs, key=lambda each: each[0]):
                state, event = states[id], decode(stored)
                if diff := await self._first_difference(state, event):
                    found = Replayed(False, count, state.requests.sent + 1, id, diff)
                    break
                lineage.apply(state, stored, event)
        finally:
            if self._live:
                await self._live.close()
        if self._live and self._live.copy.exists() and not self._live.from_checkpoint:
            self._notes[f"No checkpoint has the files, so the tools ran in a copy of {self._cwd}."] = None
        return replace(found, notes=[*self._notes], program_results=self._programs)

    async def _first_difference(self, state: State, event: e.Event) -> str:
        if (
            not isinstance(event, e.RequestSent | e.ToolFinished | e.CompactionStarted | e.TurnEnded)
            or not state.setup.team
        ):
            return ""
        if state.setup.agent not in self._team.agents:
            return f"There is no agent `{state.setup.agent}` any more."
        async with aclosing(self._differences(state, state.setup.team, event)) as found:
            async for diff in found:
                if diff:
                    return diff
        return ""

    async def _differences(self, state: State, old: Team, event: e.Event) -> AsyncGenerator[str, None]:
        new, frozen = self._team, state.prompting.frozen
        was, agent = state.agent, new.agents[state.setup.agent]
        match event:
            case e.RequestSent(job=None) if frozen and state.turn:
                if self._compared.get(state.id) is not frozen:
                    self._compared[state.id] = frozen
                    yield difference(
                        *[await opening(team, state, self._cwd, self._env) for team in (old, new)]
                    )
                    for key in (key for key in _RESHAPING if dict(was)[key] != dict(agent)[key]):
                        yield difference(f"{key}: {dict(was)[key]}", f"{key}: {dict(agent)[key]}")
                if 0 < agent.max_iterations <= state.turn.replies:
                    yield f"It would not be made: max_iterations is now {agent.max_iterations}."
                if self._compacts(new, state) and not self._compacts(old, state):
                    yield "The context would now be compacted first."
            case e.TurnEnded(outcome="failed") if state.turn and 0 < was.max_iterations <= state.turn.replies:
                yield difference(*(f"max_iterations: {it.max_iterations}" for it in (was, agent)))
            case e.RequestSent():
                yield difference(
                    *(f"summaries by: {choice_in(it, state).summariser.name}" for it in (old, new))
                )
            case e.CompactionStarted(automatic=True) if self._trigger(new, state) > self._trigger(old, state):
                yield (
                    "" if self._compacts(new, state) else "The context would not be compacted here any more."
                )
            case e.ToolFinished(result=result) if pending := state.calls.get(result.call):
                before, now = [
                    await denial(team, state, pending.call, self._env, self._rules(team, state))
                    for team in (old, new)
                ]
                yield difference(*(it or f"{result.name} runs." for it in (before, now)))
                if not (result.denied or event.lost or result.name in CORE_TOOLS):
                    yield await self._run_again(state, pending.call, result)

    def _rules(self, team: Team, state: State) -> list[Permissions]:
        """The file's, and those of each agent from the top down to this one."""
        parent, agent = self._states.get(state.setup.parent or ""), team.agents.get(state.setup.agent)
        own = [agent.permissions] if agent and agent.permissions else []
        return [*(self._rules(team, parent) if parent else [team.permissions]), *own]

    def _trigger(self, team: Team, state: State) -> float:
        choice, context = choice_in(team, state), state.context()
        context = replace(
            context, window=choice.model.context_size or context.window, threshold=choice.threshold
        )
        return (team.agents[state.setup.agent].session_compaction and trigger(context)) or float("inf")

    def _compacts(self, team: Team, state: State) -> bool:
        return rough(state.context()) >= self._trigger(team, state)

    async def _run_again(self, state: State, call: Call, result: Result) -> str:
        if self._live is None:
            return ""
        whole = (
            self._archive.reader.blob(result.full).decode(errors="replace") if result.full else result.text
        )
        programs = (it for it in self._team.agents[state.setup.agent].toolsets if it.type == "program")
        if any(tool.name == call.name for toolset in programs for tool in preview(toolset).tools):
            request = state.requests.sent + 1
            self._programs.append(
                ProgramResult(
                    session=state.id, agent=state.setup.agent, request=request, call=call, text=whole
                )
            )
            return ""
        output = await self._live.run(self._team, state, call, self._rules(self._team, state))
        diff = difference(*(timeless(it, self._live.copy, state.setup.cwd) for it in (whole, output.text)))
        return diff and f"{call.name} {call.arguments[:200]}\n{diff}"
