"""Watching a session, and the sub-agents that it starts, until something is settled."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from eventstore.records import Envelope, Stored
from orchestrator.model.engine import Delta
from orchestrator.model.errors import SegueError
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive, Info
from orchestrator.session.events import ChildStarted, Event, ReplyReceived, TurnEnded
from orchestrator.session.fold import decode

if TYPE_CHECKING:
    from orchestrator.verbs.connection import Connection


class Update(NamedTuple):
    session: str
    seq: int
    event: Event


Observer = Callable[[Update | Delta], None]


@dataclass(frozen=True)
class Result:
    """Where a session stands."""

    session: str
    status: str
    """`running`, `idle`, `waiting` or `failed`."""
    reply: str = ""
    reason: str = ""
    """Why it waits, failed or ended early."""
    outcome: str | None = None
    """How the turn ended: `done`, `failed`, `refused` or `interrupted`."""
    waiting_on: str | None = None
    """The session, this one or a sub-agent, that needs something from the user."""


class Stopped(SegueError):
    """The work is stopped, and goes on once the user supplies something."""

    exit_code = 3

    def __init__(self, blocked: Info, more: str = "") -> None:
        super().__init__(f"{explain(blocked)} {more}".strip())


def explain(info: Info) -> str:
    """What a blocked session needs, with the command that supplies it."""
    if info.approvals and not info.parked:
        first = info.approvals[0]
        if first["question"]:
            how = f"Answer with `segue approve {first['id']} --answer TEXT`."
            return f"{info.agent} asks: {first['reason']}\n{how}"
        call = f"{first['tool']} {brief(first['arguments'], 200)}"
        how = f"Run `segue approve {first['id']}`, or `segue deny {first['id']}`."
        return f"{info.agent} waits for approval of {call}\n{how}"
    remedy = {
        "key": "Set it, then run `segue wait {}`.",
        "budget": "Raise it with `segue budget {}`.",
        "directory": "Give it another with `segue wait {} --cwd DIR`.",
    }.get(info.need or "", "")
    return f"{info.reason} {remedy.format(info.session)}".strip()


def brief(arguments: str, width: int) -> str:
    """A call's arguments on one line."""
    try:
        given = json.loads(arguments)
        line = " ".join(f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in given.items())
    except (ValueError, AttributeError, RecursionError):
        line = arguments
    return one_line(line, width)


def blockers(archive: Archive, session: str) -> list[Info]:
    """The sessions, this one or those that it waits for, that cannot go on without the user."""
    with archive.reader.snapshot():
        info = archive.info(session)
        if info.due:
            return []
        if info.parked or info.status == "waiting":
            return [info]
        return [found for child in info.awaits for found in blockers(archive, child)]


def blocker(archive: Archive, session: str) -> Info | None:
    return next(iter(blockers(archive, session)), None)


def reply_at(archive: Archive, session: str, seq: int) -> str:
    event = decode(archive.reader.events(session, seq - 1, seq)[0]) if seq else None
    return event.reply.text if isinstance(event, ReplyReceived) else ""


def standing(archive: Archive, session: str) -> Result | None:
    """The session's result, or None while it works."""
    with archive.reader.snapshot():
        info, blocked = archive.info(session), blocker(archive, session)
        if not blocked and (info.due or info.status == "running"):
            return None
        reply = reply_at(archive, session, info.reply_seq)
    if blocked:
        outcome = "failed" if blocked.parked else None
        return Result(session, blocked.status, reply, explain(blocked), outcome, blocked.session)
    return Result(session, info.status, reply, info.reason, info.outcome)


class Feed:
    """New events of a session. An observer also gets those of its sub-agents."""

    def __init__(self, connection: "Connection", session: str, observer: Observer | None) -> None:
        self.archive, self.session, self.observer = connection.archive, session, observer
        reader = self.archive.open()
        head = reader.head(session) if reader else None
        self._seen = {session: head.seq if head else 0}
        if head and observer:
            self._seen |= {info.session: info.seq for _, info in self.archive.tree(session)}

    def advance(self) -> list[Stored]:
        """Returns the session's own new events."""
        reader, own = self.archive.reader, []
        # Children go first, so that their last words are shown before the result that they become.
        for stream in reversed(list(self._seen)):
            events = reader.events(stream, self._seen[stream])
            self._seen[stream] += len(events)
            if stream == self.session:
                own = events
            for stored in events if self.observer else ():
                event = decode(stored)
                if isinstance(event, ChildStarted):
                    self._seen.setdefault(event.child, 0)
                if self.observer:
                    self.observer(Update(stream, stored.seq, event))
        return own


def follow(
    connection: "Connection",
    session: str,
    observer: Observer | None,
    send: Callable[[], object],
    prompt: Envelope | None = None,
) -> Result:
    """Calls `send`, then waits until the turn that `prompt` starts has ended, or the session is at rest."""
    feed, archive = Feed(connection, session, observer), connection.archive
    reply_seq = 0

    def look() -> Result | None:
        nonlocal reply_seq
        with archive.reader.snapshot():
            outcome = connection.outcome(prompt) if prompt else None
            for stored in feed.advance():
                if outcome is None or stored.seq <= outcome["after"]:
                    continue
                if stored.type == "reply_received":
                    reply_seq = stored.seq
                elif stored.type == "turn_ended" and isinstance(ended := decode(stored), TurnEnded):
                    status = "failed" if ended.outcome in ("failed", "refused") else "idle"
                    return Result(
                        session, status, reply_at(archive, session, reply_seq), ended.reason, ended.outcome
                    )
            return standing(archive, session)

    with connection.link.watch([session]) as watch:
        send()
        return connection.until(watch, session, look, observer)
