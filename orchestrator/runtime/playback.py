"""Plays a recorded session and its sub-agents through the real runner, and reports what the runner decides.

What came from outside, such as messages, approvals and rewinds, is copied from the log where it happened.
Everything else is decided again, with the recorded sequence numbers and times, because handles and
sub-agents' ids derive from them. If the runner departs from the log, the log's decision replaces its own.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from eventstore.budgets import refusals
from eventstore.reader import Reader
from eventstore.records import Amount, Balance, BudgetRefusal, Commit, InboxEntry, StoredEvent
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.items import Call
from orchestrator.model.ports import ModelCall, Ticket
from orchestrator.model.remote import RemoteCall, RemoteResult
from orchestrator.model.team import Team
from orchestrator.model.tools import Output, Verdict
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.delta import Quotes
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.prompt import freeze
from orchestrator.runtime.recorded import RecordedEvent, RecordedProvider, RecordedToolbox, Recording
from orchestrator.runtime.runner import Runner
from orchestrator.session import events as e
from orchestrator.session import maps
from orchestrator.session import outcomes as o
from orchestrator.session.commands import Command, Report
from orchestrator.session.decide import Effect, decide, pending
from orchestrator.session.draft import Draft, Facts
from orchestrator.session.evolve import evolve
from orchestrator.session.fold import Lineage
from orchestrator.session.state import State
from orchestrator.session.team import child_setup
from orchestrator.system.tokenizer import TOKENIZER
from orchestrator.tools.toolbox import Toolbox

LiveToolRunner = Callable[[Recording, ActiveSession, Call, Output], Awaitable[Output]]
Describe = Callable[[ActiveSession, e.Event, e.Event], Iterable[str]]
"""Puts a decided event into words. It also gets the event that the log has at that point."""

_PLAYED: tuple[Effect, ...] = ("ask", "tools", "compact", "validate", "end")
_DECIDED = (
    *(e.PromptFrozen, e.RequestSent, e.ReplyReceived, e.ToolFinished, e.ToolStarted, e.NoteWritten),
    *(e.CompactionStarted, e.CompactionPlanned, e.CompactionFailed, e.PreparationStarted),
    *(e.ChildFinished, e.WaitStarted, e.OutputChecked, e.TurnClosing, e.TurnEnded),
)


class Decision(NamedTuple):
    session: str
    request: int
    """The number of the session's next request."""
    text: str
    fatal: bool = False
    """The playback cannot go on, and `text` says why."""


class _Restart(Exception):
    """Abandons the running effect, whose state has been replaced."""


class MissingAgent(Exception):
    pass


@dataclass
class Playback:
    """Also serves as its sessions' store and host, so that nothing is written anywhere else."""

    reader: Reader
    recordings: Sequence[Recording]
    """Parents come before their children."""
    cwd: Path
    scratch: Path
    env: Mapping[str, str]
    describe: Describe
    team: Team | None = None
    """Replaces the recorded agents."""
    live: LiveToolRunner | None = None
    decisions: deque[Decision] = field(default_factory=deque)
    copied_requests: int = 0
    """How many of a turn's requests the runner did not make by itself."""

    def __post_init__(self) -> None:
        self.sessions = {each.session: _Session(each, self) for each in self.recordings}
        self._spent: dict[str, Amount] = defaultdict(lambda: Amount(0, 0, 0))
        self._holds: dict[tuple[str, int | None], Amount] = {}
        self._topics: dict[str | None, list[StoredEvent]] = defaultdict(list)

    async def play(self) -> AsyncIterator[Decision]:
        """Sessions take turns in the recorded order, since they share budgets and files."""
        while waiting := [each for each in self.sessions.values() if each.log.ahead]:
            session = min(waiting, key=lambda each: each.log.ahead[0][0].at)
            try:
                await session.advance()
            except MissingAgent as error:
                yield Decision(session.state.id, session.state.requests.sent + 1, str(error), fatal=True)
                return
            while self.decisions:
                yield self.decisions.popleft()

    def apply(self, commit: Commit) -> None:
        for stored in commit.events:
            self._topics[stored.topic] += [stored] if stored.topic else []
        for budgets, amount, request in commit.charges:
            held = self._holds.pop((commit.stream, request), Amount())
            used = [(reserved if it is None else it) or 0 for it, reserved in zip(amount, held, strict=True)]
            for name in budgets:
                self._spent[name] = Amount._make(map(sum, zip(self._spent[name], used, strict=True)))

    async def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> BudgetRefusal | None:
        self._holds[stream, number] = need
        balances = ((name, Balance(cap, self._spent[name])) for name, cap in budgets.items())
        return next((it for name, left in balances for it in refusals(name, left, Amount(0, 0), need)), None)

    async def topic(self, name: str) -> Sequence[StoredEvent]:
        return self._topics[name]

    async def topic_of(self, name: str, owner: str) -> Sequence[StoredEvent]:
        return ()

    async def blob(self, name: str) -> bytes:
        return self.reader.blob(name)

    async def lineage(self, stream: str, upto: int) -> Mapping[str, Sequence[StoredEvent]]:
        return {name: self.reader.events(name) for name in (stream, *self.reader.sources(stream))}

    async def inbox(self, stream: str, after: int) -> Sequence[InboxEntry]:
        return ()

    def scatter(self, calls: Sequence[ModelCall]) -> Sequence[Awaitable[ModelResponse | Failure]]:
        return [asyncio.sleep(0, Failure(kind="lost", message="The log has the summary.")) for _ in calls]

    def expect_scatter(self) -> None:
        pass

    async def run_remote(self, call: RemoteCall, env: Mapping[str, str]) -> RemoteResult:
        raise AssertionError("The recorded toolbox runs no tool.")


class _Log(Journal):
    """A journal that checks each decision against the recording, in place of storing it."""

    def __init__(self, recording: Recording, playback: Playback, session: ActiveSession) -> None:
        super().__init__(recording.session, playback)  # type: ignore[arg-type]
        self._recording, self._playback, self._session = recording, playback, session
        self._lineage, self.quotes = Lineage(lambda name, at: playback.reader.events(name, upto=at)), Quotes()
        events = (it for it in recording.events if not _is_bookkeeping(it.event))
        self.ahead = deque([*group] for _, group in groupby(events, lambda it: it.at))
        """The recorded decisions that are still to come. One decision's events have the same time."""
        self._past: list[RecordedEvent] = []
        self.departed = False

    async def commit(self, tickets: Sequence[Ticket] = (), *, release: bool = False) -> Sequence[float]:
        return [0] * len(tickets)

    def decide(self, given: Command | o.Outcome) -> list[e.Event]:
        if isinstance(given, o.ProgramNeeded):
            return []
        if isinstance(given, o.ToolStarting):
            assert self.state.requests.last_step
            began = self._recording.started.get((self.state.requests.last_step.number, given.call.id))
            return self._decide(given, began or self.ahead[0][0].at).events
        # A hook or an MCP tool may have asked the user, where the recorded toolbox does not.
        asks = (e.ApprovalRequested,) if isinstance(given, o.ToolRan) else ()
        while self.ahead and (self.next_is_input or isinstance(self.ahead[0][0].event, asks)):
            if any(isinstance(it, e.ToolFinished | e.TurnClosing | e.TurnEnded) for it in self.copy()):
                raise _Restart
        if not self.ahead or (isinstance(given, o.ModelAnswered) and not self._awaits_reply(given.request)):
            raise _Restart
        recorded = self.ahead[0]
        self.state.seq = recorded[0].seq - 1
        draft = self._decide(given, recorded[0].at)
        if [*map(_kind, draft.events)] == [_kind(it.event) for it in recorded]:
            self._keep(draft)
        elif draft.events:
            self.state, self.departed = State(self.name), True
            for seq, at, event in self._past:
                self.state.seq = seq - 1
                evolve(self.state, event, at, self._lineage.resolve)
            raise _Restart
        return draft.events

    def _awaits_reply(self, number: int) -> bool:
        """Summaries come in no fixed order, so they are copied from the log."""
        return (request := self.state.requests.open.get(number)) is not None and request.job is None

    def _decide(self, given: Command | o.Outcome, at: float) -> Draft:
        request = self.state.requests.sent + 1
        draft = decide(self.state, given, Facts(at, TOKENIZER, self._lineage.resolve))
        self.unsaved.blobs |= draft.commit.blobs
        describe, recorded = partial(self._playback.describe, self._session), self.ahead[0][0].event
        if lines := [line for event in draft.events for line in describe(event, recorded)]:
            self._playback.decisions.append(Decision(self.name, request, "\n".join(lines)))
        return draft

    def _keep(self, draft: Draft) -> None:
        self._past += (
            it._replace(event=new) for it, new in zip(self.ahead.popleft(), draft.events, strict=True)
        )
        self._playback.apply(draft.commit)

    @property
    def next_is_input(self) -> bool:
        """Whether the next recorded decision came from a command or a crash, and not from the agent."""
        events = [it.event for it in self.ahead[0]]
        if any(isinstance(it, e.TurnClosing | e.TurnEnded) and it.outcome == "interrupted" for it in events):
            return True
        match event := events[0]:
            case e.RequestFailed():
                return event.failure.kind == "lost" or self._recording.requests[event.request].job is not None
            case (
                e.ToolFinished(lost=True)
                | e.ChildStarted(link="spawn")
                | e.CompactionStarted(automatic=False)
            ):
                return True
            case e.ApprovalRequested(host=None) | e.TurnPaused(need="budget") | e.ChildStarted():
                return False
            case e.ContextRewritten():
                return bool(event.key) or event.rewrite.kind == "unpin"
        return not isinstance(event, _DECIDED)

    def copy(self) -> list[e.Event]:
        draft = Draft(self.state, Facts(self.ahead[0][0].at, TOKENIZER, self._lineage.resolve))
        for seq, _, event in self.ahead[0]:
            self.state.seq = seq - 1
            draft.record(self._adapted(event))
            self._playback.copied_requests += isinstance(event, e.RequestSent) and event.job is None
        self._keep(draft)
        self.departed = False
        return draft.events

    def _adapted(self, event: e.Event) -> e.Event:
        """Gives the session the agents that are played, in a directory that exists."""
        team, changes = self._playback.team, dict[str, Any](cwd=str(self._playback.cwd), worktree=False)
        if not isinstance(event, e.SessionStarted | e.SessionChanged):
            return event
        given = event.setup if isinstance(event, e.SessionStarted) else event
        if team and (given.team or self.state.setup.team):
            if (agent := given.agent or self.state.setup.agent) not in team.agents:
                raise MissingAgent(f"There is no agent `{agent}` any more.")
            changes |= {"team": team} if given.team else {}
        if isinstance(given, e.SessionChanged):
            return given.model_copy(update=changes | ({} if given.cwd else {"cwd": None}))
        changes |= {"team": maps.team_for(given, team)} if team and given.team else {}
        parent = self._playback.sessions.get(given.parent or "")
        if parent and parent.state.setup.team and (child := parent.state.family.children.get(self.name)):
            given = child_setup(parent.state, child.agent, child.task, child.link)
            changes["name"] = child.name
        elif given.sandbox and given.team and given.team.sandbox:  # It was the agent file that asked for it.
            changes["sandbox"] = None
        return e.SessionStarted(
            setup=given.model_copy(update=changes | {"check": None, "timeout": None, "trial": None})
        )


class _Session(ActiveSession):
    def __init__(self, recording: Recording, playback: Playback) -> None:
        self.log = _Log(recording, playback, self)
        super().__init__(self.log, playback)
        self.env, self.provider = playback.env, RecordedProvider(recording)
        self._recording, self._live = recording, playback.live and partial(playback.live, recording, self)
        self._runner = Runner(self)

    async def advance(self) -> None:
        """Runs one effect, or else copies one decision from the log."""
        state, log, remaining = self.state, self.log, len(self.log.ahead)
        if not (log.departed or log.next_is_input or state.requests.open):
            with suppress(_Restart):
                if isinstance(event := log.ahead[0][0].event, e.ChildFinished):
                    log.decide(Report(**dict(event)))
                elif pending(state) in _PLAYED and not (state.setup.team and state.chosen.model.external):
                    await self._runner.step()
                elif pending(state) == "ask" and state.prompting.stale:
                    await freeze(self)  # An external agent's turn can only be copied.
            if log.departed:
                self._toolbox = None  # It holds the old state.
                return
        if len(log.ahead) == remaining:
            log.copy()

    async def _new_toolbox(self) -> Toolbox:
        place = replace(self.place, sandbox=self._new_sandbox())
        return RecordedToolbox(self._recording, self.state, place, self._live)

    async def run_hooks(self, *arguments: object, **options: object) -> Verdict:
        return Verdict("allow")

    async def back_off(self, endpoint: str) -> None:
        pass


def _kind(event: e.Event) -> object:
    return (bool(event.job), event.ahead) if isinstance(event, e.RequestSent) else type(event)


def _is_bookkeeping(event: e.Event) -> bool:
    """Whether the event only says how a tool call was run, which depends on timing and on the machine."""
    starts = isinstance(event, e.ToolStarted) and not event.waits_for
    handing = isinstance(event, e.ProgramCalled | e.CallDelayed | e.ToolDeclined)
    files = isinstance(event, e.CheckpointTaken | e.FilesChanged | e.WorkMerged)
    others = isinstance(event, e.MapStarted | e.MapFinished | e.ScheduleCreated | e.ScheduleForgotten)
    return starts or handing or files or others
