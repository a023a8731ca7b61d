"""Reading what is stored, with the engine up or down. Listing imports nothing heavy."""

import sqlite3
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eventstore.codec import unpack
from eventstore.reader import Listed, Reader
from orchestrator.model.errors import BadInput
from orchestrator.system.home import database

if TYPE_CHECKING:
    from orchestrator.session.fold import Lineage
    from orchestrator.session.state import State
    from orchestrator.tabs.workspace import Workspace

SESSION_ID_LENGTH = 12


def is_session(stream: str) -> bool:
    return len(stream) == SESSION_ID_LENGTH and not stream.strip("0123456789abcdef")


@dataclass(frozen=True)
class Info:
    """What the listing knows of a session, as `session/card.py` wrote it."""

    session: str
    title: str
    agent: str = ""
    parent: str | None = None
    batch: str | None = None
    status: str = "running"
    outcome: str | None = None
    need: str | None = None
    reason: str = ""
    approvals: list[dict[str, Any]] = field(default_factory=list)
    awaits: list[str] = field(default_factory=list)
    model: str | None = None
    key: str | None = None
    cwd: str = ""
    tokens: int = 0
    window: int | None = None
    gauge: str = "normal"
    """`normal`, `warning`, `critical` or `compacting`."""
    compacting: bool = False
    cost: float | None = 0
    entries: int = 0
    seq: int = 0
    output_seq: int = 0
    reply_seq: int = 0
    started: float = 0
    updated: float = 0
    due: bool = False
    """It has work to do or commands to read, whatever `status` says."""
    parked: bool = False


_FIELDS = {each.name for each in fields(Info)}


def _info(listed: Listed) -> Info:
    info = Info(
        listed.stream, due=listed.due, **{k: v for k, v in listed.listing_row.items() if k in _FIELDS}
    )
    if listed.parked:
        return replace(info, status="failed", outcome="failed", reason=listed.parked, parked=True)
    return info


class Archive:
    def __init__(self, home: Path) -> None:
        self.home = home
        self._local = threading.local()

    def open(self) -> Reader | None:
        """This thread's reader, or None while nothing is stored."""
        reader: Reader | None = getattr(self._local, "reader", None)
        if reader is None and (reader := Reader.open(database(self.home))):
            self._local.reader = reader
            if not reader.has_listing() and reader.streams(limit=1):
                self._local.standing_in = _stand_in_for_listing(reader)
        elif reader and getattr(self._local, "standing_in", False):
            self._local.standing_in = not _stand_down(reader)
        return reader

    @property
    def reader(self) -> Reader:
        if reader := self.open():
            return reader
        raise BadInput("There are no sessions yet. Start one with `segue run`, or try `segue demo`.")

    def resolve(self, name: str) -> str:
        """The session with this id, title or id prefix."""
        reader, given = self.reader, name.strip().encode(errors="replace").decode()
        as_id = given.lower()
        head = reader.head(as_id) if is_session(as_id) else None
        # A purged session leaves a head with nothing in it.
        if head and (head.seq or head.due or head.parked):
            return as_id
        renamed = self._renamed()
        found = [listed.stream for listed in reader.rows_titled(given) if listed.stream not in renamed]
        found += [session for session, title in renamed.items() if title == given]
        if not found and given:
            found = list(filter(is_session, reader.streams(as_id, 10)))
        if len(found) > 1:
            raise BadInput(f"`{given}` matches several sessions: {', '.join(found)}. Give one id.")
        if not found:
            raise BadInput(f"There is no session `{given}`. `segue ls` lists them.")
        return found[0]

    def _renamed(self) -> dict[str, str]:
        """Titles that busy sessions will take at their next safe point. They hold at once."""
        rows = self.reader.connection.execute(
            """SELECT stream, body FROM inbox
            WHERE outcome IS NULL AND type = 'change' ORDER BY stream, position"""
        )
        changes = ((stream, unpack(body)["change"]) for stream, body in rows if is_session(stream))
        return {stream: change["title"] for stream, change in changes if "title" in change}

    def info(self, session: str) -> Info:
        reader = self.reader
        with reader.snapshot():
            listed = reader.listing_row(session)
            info = _info(listed) if listed else self._unstarted(session)
        if info is None:
            raise BadInput(f"There is no session `{session}`. `segue ls` lists them.")
        return info

    def _unstarted(self, session: str) -> Info | None:
        """A session that waits for an actor has only its first command."""
        head = self.reader.head(session)
        for _, envelope in self.reader.inbox(session):
            if envelope.type == "start" and head:
                given = {k: v for k, v in unpack(envelope.body)["setup"].items() if k in _FIELDS}
                return _info(Listed(session, head.due, head.parked, given | {"reason": "Queued."}))
        return None

    def tree(self, under: str | None = None, limit: int | None = None) -> list[tuple[int, Info]]:
        """The newest `limit` sessions below `under`, oldest first, each followed by its own, with depths."""
        if (reader := self.open()) is None:
            return []
        with reader.snapshot():
            queued: dict[str | None, list[Info]] = {}
            for stream in reader.due():
                head = reader.head(stream)
                if is_session(stream) and head and not head.seq and (info := self._unstarted(stream)):
                    queued.setdefault(info.parent, []).append(info)

            renamed = self._renamed()

            def walk(parent: str | None, depth: int, most: int | None) -> Iterator[tuple[int, Info]]:
                below = [*map(_info, reader.rows_under(parent, most or -1)), *queued.get(parent, ())]
                for info in below[-most:] if most else below:
                    yield (
                        depth,
                        replace(info, title=renamed[info.session]) if info.session in renamed else info,
                    )
                    yield from walk(info.session, depth + 1, None)

            return list(walk(under, 0, limit))

    def waiting(self) -> list[Info]:
        reader = self.open()
        return [_info(listed) for listed in reader.rows_for_attention()] if reader else []

    def lineage(self) -> "Lineage":
        from orchestrator.session.fold import Lineage

        return Lineage(lambda stream, at: self.reader.events(stream, upto=at))

    def state(self, session: str, at: int | None = None) -> "State":
        """The session now, or after event `at`."""
        from orchestrator.session.state import State

        events = self.reader.events(session, upto=at)
        if at is not None and not 1 <= at <= len(events):
            head = self.reader.head(session)
            raise BadInput(f"Session {session} has events 1 to {head.seq if head else 0}, and no event {at}.")
        return self.lineage().fold(State(session), events)

    def workspace(self) -> "Workspace":
        from orchestrator.tabs import workspace as tabs

        workspace, reader = tabs.Workspace(), self.open()
        for stored in reader.events(tabs.STREAM) if reader else ():
            tabs.evolve(workspace, tabs.EVENTS.decode(stored.type, stored.version, stored.body))
        return workspace


def _stand_down(reader: Reader) -> bool:
    """Drops the stand-in once the engine has rebuilt the listing, which alone follows new events."""
    lacking = """SELECT 1 FROM temp.cards JOIN streams ON id = stream
        WHERE streams.seq AND stream NOT IN (SELECT stream FROM main.cards) LIMIT 1"""
    try:
        if reader.connection.in_transaction or reader.connection.execute(lacking).fetchall():
            return False
        reader.connection.execute("DROP TABLE temp.cards")
    except sqlite3.OperationalError:
        return False  # There is no listing yet, or a query is still reading the stand-in.
    return True


def _stand_in_for_listing(reader: Reader) -> bool:
    """Only the engine may write, so until it has rebuilt the listing this connection makes one of its own."""
    streams = [stream for stream in reader.streams() if is_session(stream)]
    if not streams:
        return False
    from orchestrator.engine.streams import rebuild_row

    execute = reader.connection.execute
    execute("CREATE TEMP TABLE cards (stream TEXT PRIMARY KEY, parent, title, attention, body)")
    for stream in reader.unlisted():
        if listing_row := rebuild_row(reader, stream):
            execute("INSERT INTO temp.cards VALUES (?, ?, ?, ?, ?)", (stream, *listing_row))
    return True
