"""Finds and reads stored sessions straight from the database, whether or not the engine is running."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from eventstore.codec import pack, unpack
from eventstore.location import Location
from eventstore.opening import open_reader
from eventstore.reader import Reader
from eventstore.records import ListingEntry
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info, is_session
from orchestrator.model.text import without_surrogates
from orchestrator.system.home import database

if TYPE_CHECKING:
    from orchestrator.session.fold import Lineage
    from orchestrator.session.state import State
    from orchestrator.tabs.workspace import TabList


def _info(listed: ListingEntry) -> Info:
    info = Info.of(listed)
    if listed.parked:
        return replace(info, status="failed", outcome="failed", reason=listed.parked, remedy=None)
    return info


def no_session(name: str) -> BadInput:
    return BadInput(f"There is no session `{name}`. `segue ls` lists them.", code="not_found")


def only_match(name: str, sessions: list[str]) -> str:
    if len(sessions) > 1:
        raise BadInput(f"`{name}` matches several sessions: {', '.join(sessions)}. Give one id.")
    if not sessions:
        raise no_session(name)
    return sessions[0]


class Archive:
    def __init__(self, home: Path, location: Location | None = None, timeout: float = 30) -> None:
        """A read waits up to `timeout` seconds for a database server that has gone away."""
        self.home, self.location, self._timeout = home, location or database(home), timeout
        self._local = threading.local()
        self._tabs: tuple[int, TabList] | None = None
        """The last folded event and its result. It is replaced, never mutated, so threads can share it."""

    def open(self) -> Reader | None:
        """Returns this thread's reader, or None while nothing is stored."""
        reader: Reader | None = getattr(self._local, "reader", None)
        if reader is None and (reader := open_reader(self.location, self._timeout)):
            self._local.reader = reader
            if not reader.has_listing() and reader.streams(limit=1):
                self._local.standing_in = _stand_in_for_listing(reader)
        elif reader and getattr(self._local, "standing_in", False):
            self._local.standing_in = not reader.drop_temporary_listing()
        return reader

    @property
    def reader(self) -> Reader:
        if reader := self.open():
            return reader
        raise BadInput("There are no sessions yet. Start one with `segue run`, or try `segue demo`.")

    def resolve(self, name: str) -> str:
        """Returns the id of the session with this id, title or id prefix."""
        reader, given = self.reader, without_surrogates(name.strip())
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
        return only_match(given, found)

    def shows(self, session: str) -> bool:
        """Whether the caller may see the session."""
        return True

    def _renamed(self) -> dict[str, str]:
        """Returns the renames that still wait in busy sessions' inboxes, so that they show at once."""
        commands = (each for each in self.reader.open_commands("change") if is_session(each.stream))
        changes = ((each.stream, unpack(each.body)["change"]) for each in commands)
        return {stream: change["title"] for stream, change in changes if "title" in change}

    def info(self, session: str) -> Info:
        reader = self.reader
        with reader.snapshot():
            listed = reader.listing_row(session)
            info = _info(listed) if listed else self._unstarted(session)
        if info is None:
            raise no_session(session)
        return info

    def _unstarted(self, session: str) -> Info | None:
        """Describes a queued session from its start command, as it has no events yet."""
        head = self.reader.head(session)
        for _, envelope in self.reader.inbox(session):
            if envelope.type == "start" and head:
                body = pack(unpack(envelope.body)["setup"] | {"reason": "Queued."})
                return _info(ListingEntry(session, head.due, head.parked, body))
        return None

    def tree(self, under: str | None = None, limit: int | None = None) -> list[tuple[int, Info]]:
        """Lists the newest `limit` sessions below `under`, with descendants and depths, oldest first."""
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
        """Returns the session's state now, or after event `at`."""
        from orchestrator.session.state import State

        events = self.reader.events(session, upto=at)
        if at is not None and not 1 <= at <= len(events):
            head = self.reader.head(session)
            raise BadInput(f"Session {session} has events 1 to {head.seq if head else 0}, and no event {at}.")
        return self.lineage().fold(State(session), events)

    def workspace(self) -> "TabList":
        from orchestrator.tabs import workspace as tabs

        (seq, known), reader = self._tabs or (0, tabs.TabList()), self.open()
        workspace = known.copy()
        for stored in reader.events(tabs.STREAM, seq) if reader else ():
            tabs.evolve(workspace, tabs.EVENTS.decode(stored.type, stored.version, stored.body))
            seq = stored.seq
        self._tabs = seq, workspace.copy()
        return workspace


def _stand_in_for_listing(reader: Reader) -> bool:
    """Builds a temporary listing for this connection, until the engine rebuilds the stored one."""
    # A new store's first session may have come, with its row, since the listing was found empty.
    if not any(map(is_session, reader.streams())) or reader.has_listing():
        return False
    from orchestrator.queries.listing import missing_rows

    reader.use_temporary_listing(missing_rows(reader))
    return True
