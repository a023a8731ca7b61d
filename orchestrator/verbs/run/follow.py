"""These verbs and helpers stream a session's events and live text, and wait for its result."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from eventstore.codec import pack, unpack
from eventstore.records import Envelope, StoredEvent
from orchestrator.config.settings import Settings, context_warning, load_settings
from orchestrator.model.costs import total
from orchestrator.model.engine import STALLED, THINKING, Delta
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.fingerprint import remove_fingerprint
from orchestrator.model.statuses import Status, TurnOutcome
from orchestrator.model.typed_output import NO_OUTPUT, HasOutput, Output, OutputField
from orchestrator.queries.archive import Archive
from orchestrator.session.events import EVENTS, Event, ReplyReceived, TurnEnded
from orchestrator.session.fold import decode
from orchestrator.session.output import json_in
from orchestrator.verbs.blockers import blocker, blockers, explain, family
from orchestrator.verbs.connection import POLL, Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.stream_changes import StreamChanges
from orchestrator.verbs.verb import Notice, Request, SessionRequest, Tick, Update


class Began(Update):
    """Names the session that the verb is about to wait for, once the command for it is on disk."""

    session: str


class Happened(Update):
    """An event of a session. A request comes without its body."""

    session: str
    seq: int
    type: str
    version: int
    at: float
    data: dict[str, Any]

    @classmethod
    def of(cls, session: str, stored: StoredEvent) -> Self:
        remove_fingerprint(data := unpack(stored.body))
        if stored.type == "request_sent":
            del data["parts"]
        return cls(
            session=session, seq=stored.seq, type=stored.type, version=stored.version, at=stored.at, data=data
        )

    @cached_property
    def event(self) -> Event:
        lacking: dict[str, Any] = {"parts": ()} if self.type == "request_sent" else {}
        return EVENTS.decode(self.type, self.version, pack(self.data | lacking))


class _ModelText(Update):
    session: str
    request: int
    offset: int
    text: str


class Wrote(_ModelText):
    """Text that a model is writing, from `offset` characters into its reply to `request`."""


class Thought(_ModelText):
    """Like `Wrote`, for the model's reasoning, if its provider shows that."""


class Printed(Update):
    """What a running tool call prints, from `offset` characters in. A flood of output has gaps."""

    session: str
    call: str
    offset: int
    text: str


class Crowded(Update):
    """The context has passed the warning threshold in the settings."""

    session: str
    tokens: int
    window: int
    level: Literal["yellow", "red"]


@dataclass(frozen=True)
class Result(HasOutput[Output]):
    """A session's status and latest reply."""

    session: str
    status: Status
    reply: str = ""
    reason: str = ""
    """Why it waits, failed or ended early."""
    outcome: TurnOutcome | None = None
    """How the turn ended."""
    waiting_on: str | None = None
    """The session, this one or a sub-agent, that needs something from the user."""
    remedy: Remedy | None = None
    cost_usd: float | None = 0
    """The cost of the session and its sub-agents so far. None if a model has no price."""
    output: OutputField = NO_OUTPUT
    """The reply as data, if it is valid for the agent's `structured_output`."""
    made_by: str = ""
    """For a repeated `id`, the definition of the agent that began the session, if this call has another."""
    labels: dict[str, str] = field(default_factory=dict)
    agent: str = ""
    """The agent that has the turn, or that ended it. A handoff changes it."""
    tries: int = 0
    """How often the turn's check ran."""


def status_only(archive: Archive, session: str, status: Status | None = None) -> Result:
    """Returns a result without a reply. `status` is for work that the listing may not show yet."""
    info = archive.info(session)
    return Result(session, status or info.status, labels=info.labels, agent=info.agent)


def _result(archive: Archive, session: str, reply_seq: int, status: Status, **more: Any) -> Result:
    event = decode(archive.reader.events(session, reply_seq - 1, reply_seq)[0]) if reply_seq else None
    reply = event.reply.text if isinstance(event, ReplyReceived) else ""
    infos = list(family(archive, session))
    cost = total(each.cost for each in infos)
    return Result(session, status, reply, cost_usd=cost, labels=infos[0].labels, agent=infos[0].agent, **more)


def _turn_result(archive: Archive, session: str, reply_seq: int, stored: StoredEvent) -> Result:
    ended = decode(stored)
    assert isinstance(ended, TurnEnded)
    status: Status = "failed" if ended.outcome in ("failed", "refused") else "idle"
    result = _result(
        archive, session, reply_seq, status, reason=ended.reason, outcome=ended.outcome, remedy=ended.remedy
    )
    result = replace(result, agent=ended.agent or result.agent, tries=ended.tries)
    with suppress(ValueError):  # The reply has been rewound since.
        text = json_in(result.reply) and (ended.completed or json_in(result.reply))
        return replace(result, output=json.loads(text)) if ended.typed else result
    return result


def current_result(archive: Archive, session: str) -> Result | None:
    """Returns the session's result, or None while it runs."""
    with archive.reader.snapshot():
        info = archive.info(session)
        if blocked := blocker(archive, session):
            reason, remedy = explain(blocked)
            how = {"outcome": "failed" if blocked.parked else None, "waiting_on": blocked.session}
            return _result(
                archive, session, info.reply_seq, blocked.status, reason=reason, remedy=remedy, **how
            )
        if info.due or info.status == "running":
            return None
        if info.outcome and (last := archive.reader.last_of(session, "turn_ended")):
            return _turn_result(archive, session, info.reply_seq, last)
        return _result(archive, session, info.reply_seq, info.status)


class Feed:
    """A cursor over a session's new events. For a repeated write it starts at the first call's events.

    If `live`, it sends them to the observer, with those of the sub-agents.
    """

    def __init__(
        self,
        connection: Connection,
        session: str,
        live: bool,
        sent: Envelope | None = None,
        *,
        after: int | None = None,
        below: bool = True,
    ) -> None:
        self._connection, self._session, self._live = connection, session, live
        reader = connection.archive.open()
        head = reader.head(session) if reader else None
        earlier = connection.outcome(sent) if sent and connection.repeated else None
        self._seen = {session: earlier["after"] if earlier else head.seq if head else 0}
        self._below = below
        if after is not None:
            self._seen[session] = after
        self.start = self._seen[session]
        if head and live and below:
            self._seen |= {
                info.session: info.seq for _, info in connection.archive.tree(session) if not info.batch
            }

    def advance(self) -> list[StoredEvent]:
        """Returns the session's own new events."""
        reader, own = self._connection.archive.reader, []
        # Children go first, so that a child's last reply is shown before the parent's tool result.
        for stream in reversed(list(self._seen)):
            events = reader.events(stream, self._seen[stream])
            self._seen[stream] += len(events)
            if stream == self._session:
                own = events
            for update in (Happened.of(stream, stored) for stored in events if self._live):
                if update.type == "child_started" and self._below:
                    self._seen.setdefault(update.data["child"], 0)
                self._connection.tell(update)
        return own


def live_update(delta: Delta) -> Wrote | Thought | Printed | Notice:
    if delta.call == STALLED:
        return Notice(text=delta.text)
    if delta.call == THINKING:
        return Thought(session=delta.stream, request=delta.request, offset=delta.offset, text=delta.text)
    if delta.call:
        return Printed(session=delta.stream, call=delta.call, offset=delta.offset, text=delta.text)
    return Wrote(session=delta.stream, request=delta.request, offset=delta.offset, text=delta.text)


class Turn:
    """Looks in the log, without waiting, for the end of the turn that the command `prompt` starts.

    Without a prompt, it looks for the session to stop or, with `open_turn`, for the first end in the feed.
    """

    def __init__(
        self, connection: Connection, session: str, feed: Feed, prompt: str | None, open_turn: bool = False
    ) -> None:
        self._connection, self._session, self._feed, self._prompt = connection, session, feed, prompt
        self._reply_seq = 0
        self._after = feed.start if open_turn else None
        self._end: int | None = None

    def has(self, seq: int) -> bool:
        """Whether an event that the feed has passed belongs to this turn."""
        return not self._prompt if self._after is None else self._after < seq <= (self._end or seq)

    def ended(self) -> Result | None:
        archive = self._connection.archive
        with archive.reader.snapshot():
            if self._prompt and (outcome := self._connection.outcome_of(self._prompt)):
                self._after = outcome["after"]
            for stored in self._feed.advance():
                if self._after is None or stored.seq <= self._after:
                    continue
                if stored.type == "reply_received":
                    self._reply_seq = stored.seq
                elif stored.type == "turn_ended":
                    self._end = stored.seq
                    return _turn_result(archive, self._session, self._reply_seq, stored)
        return None

    def look(self) -> Result | None:
        """Returns None while the session runs."""
        archive = self._connection.archive
        with archive.reader.snapshot():
            result = self.ended() or current_result(archive, self._session)
            stopped = blockers(archive, self._session) if result and result.waiting_on else []
        return None if self._connection.restore_keys(self._session, stopped) else result


def follow(
    connection: Connection,
    session: str,
    live: bool = False,
    send: Callable[[], object] = lambda: None,
    prompt: Envelope | None = None,
    open_turn: bool = False,
) -> Result:
    """Calls `send`, then waits until the turn that `prompt` starts has ended, or the session has stopped."""
    feed = Feed(connection, session, live, prompt)
    turn = Turn(connection, session, feed, prompt.id if prompt else None, open_turn)

    def show(delta: Delta) -> None:
        connection.tell(live_update(delta))

    # A turn that ended in an earlier call needs no engine.
    if connection.repeated and (recorded := turn.ended()):
        connection.tell(Began(session=session))
        return recorded
    with connection.link.watch([session]) as watch:
        send()
        result = connection.until(watch, session, turn.look, show if live else None)
    for warning in _warnings(connection, session) if connection.observer else ():
        connection.tell(warning)
    return result


def _warnings(connection: Connection, session: str) -> Iterator[Update]:
    try:
        settings = load_settings(connection.home)
    except BadInput as error:
        # The turn is done, so an error in the settings must not lose the caller its result.
        yield Notice(text=str(error))
        settings = Settings()
    info = connection.archive.info(session)
    if info.window and (level := context_warning(settings, info.tokens, info.window)):
        yield Crowded(session=session, tokens=info.tokens, window=info.window, level=level)


class Follow(SessionRequest, access="read"):
    """Streams each event after number `after`, and live text, until the observer ends the call.

    It starts nothing, and survives restarts of the engine.
    """

    after: Allowed[int] = 0
    sub_agents: Allowed[bool] = False
    """Include the sub-agents' new events."""

    def handle(self, connection: Connection) -> None:
        session = connection.archive.resolve(self.session)
        feed = Feed(connection, session, live=True, after=max(self.after, 0), below=self.sub_agents)
        deltas: list[Delta] = []
        with connection.link.watch([session]) as watch:
            while True:
                events = feed.advance()
                # Drop live text if its complete reply has already been sent.
                for delta in () if any(each.type == "reply_received" for each in events) else deltas:
                    connection.tell(live_update(delta))
                connection.tell(Tick())
                deltas = watch.poll(POLL)


class Advanced(Update):
    heads: dict[str, int]
    """The latest event number of each session that may have a new event."""


class WatchSessions(Request, access="read"):
    """Like `Follow` for many sessions at once, but it sends event numbers in place of the events."""

    sessions: Allowed[list[str]]
    """Full session ids."""

    def handle(self, connection: Connection) -> None:
        reader, changed = connection.archive.reader, set(filter(connection.archive.shows, self.sessions))
        deltas: list[Delta] = []
        with connection.link.watch(()) as watch:
            changes = StreamChanges(connection.archive, watch)
            changes.change(changed)
            while True:
                if changed:
                    connection.tell(
                        Advanced(heads={name: it.seq for name, it in reader.heads(changed).items()})
                    )
                for delta in deltas:
                    connection.tell(live_update(delta))
                connection.tell(Tick())
                changed, deltas = changes.poll()
