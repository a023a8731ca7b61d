"""Queries. They use the standard library's sqlite3 alone, so that a listing starts quickly."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from eventstore.codec import unpack
from eventstore.errors import Damaged, DiskFull, StoreError, means_no_room
from eventstore.records import Amount, Envelope, Queued, Stored

FORMAT = 1
_EVENT = "seq, type, version, at, body, topic"
_LAST = 2**62


class Head(NamedTuple):
    seq: int
    due: bool
    parked: str | None
    """Why the stream was set aside. Its next letter brings it back."""
    sender: str | None


class Pot(NamedTuple):
    cap: Amount
    spent: Amount


class Listed(NamedTuple):
    stream: str
    due: bool
    parked: str | None
    listing_row: dict[str, Any]


def check_format(connection: sqlite3.Connection, path: Path) -> int:
    try:
        found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    except sqlite3.OperationalError as error:
        # Even a reader makes a small index beside the log. Neither failure means that the log is damaged.
        if means_no_room(error):
            raise DiskFull(f"The disk that holds {path} is full. Make room, then try again.") from None
        raise StoreError(f"{path} cannot be opened ({error}). Check that you can write beside it.") from None
    except sqlite3.DatabaseError as error:
        raise Damaged(f"{path} cannot be read ({error}). Restore it from a backup.") from None
    if found > FORMAT:
        raise StoreError(f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade Segue.")
    return found


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """A read-only view of the store, or None if nothing was stored yet."""
        if not path.exists():
            return None
        connection = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
        )
        return cls(connection) if check_format(connection, path) else None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads inside see the store as it was at one moment."""
        self.connection.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            self.connection.execute("RELEASE snapshot")

    def head(self, stream: str) -> Head | None:
        row = self.connection.execute(
            "SELECT seq, due, parked, sender FROM streams WHERE id = ?", (stream,)
        ).fetchone()
        return Head(row[0], bool(row[1]), row[2], row[3]) if row else None

    def streams(self, prefix: str = "", limit: int = -1) -> list[str]:
        """Streams that have events."""
        return self._column(
            "SELECT id FROM streams WHERE id >= ?1 AND id < ?1 || char(1114111) AND seq LIMIT ?2",
            prefix,
            limit,
        )

    def due(self) -> list[str]:
        return self._column("SELECT id FROM streams WHERE due")

    def parked(self) -> dict[str, str]:
        return dict(self.connection.execute("SELECT id, parked FROM streams WHERE parked IS NOT NULL"))

    def events(self, stream: str, after: int = 0, upto: int | None = None) -> list[Stored]:
        """Events in order. A missing one is an error, never skipped."""
        with self.snapshot():
            head = self.head(stream)
            last = min(head.seq if head else 0, _LAST if upto is None else max(upto, 0))
            rows = self.connection.execute(
                f"SELECT {_EVENT} FROM events WHERE stream = ? AND seq > ? AND seq <= ? ORDER BY seq",
                (stream, after, last),
            )
            events = list(map(Stored._make, rows))
        if len(events) < last - after:
            present = {event.seq for event in events}
            missing = next(seq for seq in range(after + 1, last + 1) if seq not in present)
            raise Damaged(
                f"Event {missing} of {stream} is missing from the log. "
                f"Restore a backup, or fork the session from before that event."
            )
        return events

    def digest(self, stream: str, seq: int) -> bytes | None:
        found = self._column("SELECT digest FROM events WHERE stream = ? AND seq = ?", stream, seq)
        return found[0] if found else None

    def topic(self, topic: str) -> list[Stored]:
        rows = self.connection.execute(
            f"SELECT {_EVENT} FROM events WHERE topic = ? ORDER BY position", (topic,)
        )
        return list(map(Stored._make, rows))

    def streams_on(self, topic: str) -> list[str]:
        return self._column("SELECT DISTINCT stream FROM events WHERE topic = ?", topic)

    def last_of(self, stream: str, type: str) -> Stored | None:
        row = self.connection.execute(
            f"SELECT {_EVENT} FROM events WHERE stream = ? AND type = ? ORDER BY seq DESC LIMIT 1",
            (stream, type),
        ).fetchone()
        return Stored._make(row) if row else None

    def sources(self, stream: str) -> dict[str, int]:
        """Every stream that this one refers to, directly or not, with the last event that it needs."""
        rows = self.connection.execute(
            """WITH RECURSIVE reached(id, upto) AS (
                SELECT source, upto FROM sources WHERE stream = ?
                UNION SELECT source, sources.upto FROM sources JOIN reached ON stream = reached.id
            ) SELECT id, max(upto) FROM reached GROUP BY id""",
            (stream,),
        )
        return dict(rows)

    def blob(self, name: str) -> bytes:
        found = self._column("SELECT data FROM blobs WHERE name = ?", name)
        if not found:
            raise Damaged(f"Blob {name} is missing from the log. Restore a backup.")
        return bytes(found[0])

    def inbox(self, stream: str, after: int = 0) -> list[Queued]:
        rows = self.connection.execute(
            """SELECT position, id, stream, type, version, body FROM inbox
            WHERE stream = ? AND outcome IS NULL AND position > ? ORDER BY position""",
            (stream, after),
        )
        return [Queued(row[0], Envelope._make(row[1:])) for row in rows]

    def outcome(self, command: str) -> dict[str, Any] | None:
        found = self._column("SELECT outcome FROM inbox WHERE id = ? AND outcome IS NOT NULL", command)
        return unpack(found[0]) if found else None

    def pot(self, name: str) -> Pot | None:
        row = self.connection.execute(
            "SELECT max_cost, max_tokens, max_seconds, cost, tokens, seconds FROM pots WHERE id = ?", (name,)
        ).fetchone()
        return Pot(Amount(*row[:3]), Amount(*row[3:])) if row else None

    def has_holds(self, stream: str) -> bool:
        return bool(self._column("SELECT 1 FROM holds WHERE stream = ? LIMIT 1", stream))

    def listing_row(self, stream: str) -> Listed | None:
        return next(iter(self._rows("stream = ?", stream)), None)

    def rows_under(self, parent: str | None, limit: int = -1) -> list[Listed]:
        """The newest `limit` cards with this parent, oldest first."""
        return self._rows("parent IS ? ORDER BY cards.rowid DESC LIMIT ?", parent, limit)[::-1]

    def rows_titled(self, title: str) -> list[Listed]:
        return self._rows("title = ? LIMIT 10", title)

    def rows_for_attention(self) -> list[Listed]:
        return self._rows("attention")

    def has_listing(self) -> bool:
        """False if the listing was dropped or emptied."""
        exists = self._column("SELECT 1 FROM sqlite_master WHERE name = 'cards'")
        return bool(exists and self._column("SELECT 1 FROM cards LIMIT 1"))

    def unlisted(self) -> list[str]:
        return self._column(
            """SELECT id FROM streams JOIN events ON events.stream = id AND events.seq = 1
            WHERE id NOT IN (SELECT stream FROM cards) ORDER BY position"""
        )

    def _rows(self, condition: str, *parameters: object) -> list[Listed]:
        rows: Iterable[Any] = self.connection.execute(
            "SELECT stream, due, parked, body FROM cards CROSS JOIN streams ON id = stream "
            f"WHERE {condition}",
            parameters,
        )
        return [Listed(stream, bool(due), parked, unpack(body)) for stream, due, parked, body in rows]

    def _column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.connection.execute(query, parameters)]
