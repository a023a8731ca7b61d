"""A `Cursor` describes one wait for a session, as data. A `Follower` checks it against the log."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field

from orchestrator.model.engine import Delta
from orchestrator.queries.archive import Archive
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run.follow import Feed, Happened, Result, Turn
from orchestrator.verbs.verb import Data, Update

PAGE = 500
"""A wait for events ends after about this many, so that they cannot pile up before a slow reader."""


class Cursor(Data):
    """It is enough to go on with the wait in any process, also after a restart."""

    session: str
    """A full id."""
    after: int = Field(ge=0, le=2**62)
    turn: bool = False
    """Wait for a result, and keep the engine running. Otherwise wait for events."""
    prompt: str | None = None
    """The id of the command that starts the turn."""
    open_turn: bool = False
    """Without a prompt, wait only for the turn that is open at `after`."""
    live: bool = False
    """Also send the turn's events and live text."""


class Progress(Update):
    """News for one wait. Its text is older than its events."""

    key: int
    text: list[Delta] = []
    events: list[Happened] = []
    result: Result | None = None
    error: dict[str, Any] | None = None
    last: bool = False


class Follower:
    def __init__(self, connection: Connection, key: int, cursor: Cursor) -> None:
        self.key, self.cursor, self._archive = key, cursor, connection.archive
        self.streams = {cursor.session}
        """The session, and the sub-agents that it waits for, any of which may stop for an approval."""
        self._told: list[Update] = []
        self._count = 0
        own, shown = replace(connection, observer=self._told.append), cursor.live or not cursor.turn
        self._feed = Feed(own, cursor.session, shown, after=cursor.after, below=False)
        self._turn = Turn(own, cursor.session, self._feed, cursor.prompt, cursor.open_turn)

    def look(self) -> Progress | None:
        session, result = self.cursor.session, None
        if self.cursor.turn:
            if (result := self._turn.look()) is None:
                self.streams = set(_awaited(self._archive, session))
        elif not self._feed.advance():
            self._archive.resolve(session)  # It raises if the session has been purged.
        events = [each for each in self._told if isinstance(each, Happened) and self._turn.has(each.seq)]
        self._told.clear()
        self._count += len(events)
        last = result is not None if self.cursor.turn else self._count >= PAGE
        return Progress(key=self.key, events=events, result=result, last=last) if events or last else None


def _awaited(archive: Archive, session: str) -> Iterator[str]:
    yield session
    yield from filter(None, [(info := archive.info(session)).map])
    for child in archive.awaited(info):
        yield from _awaited(archive, child)


def start_of_latest_turn(archive: Archive, session: str) -> int:
    """Returns the number of the last event before the turn that is under way, or else the last turn."""
    with archive.reader.snapshot():
        info = archive.info(session)
        ends = [0, *(each.seq for each in archive.reader.scan(session, ["turn_ended"]))]
    between_turns = info.status in ("idle", "failed") and not (info.due or info.parked)
    return ends[max(len(ends) - 1 - between_turns, 0)]
