"""`Reader` on SQLite, where its methods are described."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from eventstore.codec import unpack
from eventstore.errors import Damaged, StoreError
from eventstore.records import Balance, Copied, Envelope, Head, Listed, ListingRow, Queued, Stored
from eventstore.sqlite import backup, budgets
from eventstore.sqlite.database import Database
from eventstore.sqlite.search import SqliteIndex

_EVENTS = "SELECT seq, type, version, at, body, topic FROM events"
_OPEN = "id, stream, type, version, body FROM inbox WHERE outcome IS NULL"
_LAST = 2**62


class SqliteReader:
    def __init__(self, db: Database) -> None:
        self.db = db

    @staticmethod
    def open(path: Path) -> "SqliteReader | None":
        if not path.exists():
            return None
        db = Database.for_reading(path)
        return SqliteReader(db) if db.format() else None

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.db.run("SAVEPOINT snapshot")
        try:
            yield
        finally:
            if self.db.connection.in_transaction:  # An I/O error ends it.
                self.db.run("RELEASE snapshot")

    def revision(self) -> object:
        return self.db.value("PRAGMA data_version")

    def head(self, stream: str) -> Head | None:
        found = self.db.rows("SELECT seq, due, parked, sender, epoch FROM streams WHERE id = ?", stream)
        return next((Head(seq, bool(due), *rest) for seq, due, *rest in found), None)

    def streams(self, prefix: str = "", limit: int = -1) -> list[str]:
        named = "SELECT id FROM streams WHERE id >= ?1 AND id < ?1 || char(1114111) AND seq LIMIT ?2"
        return self.db.column(named, prefix, limit)

    def due(self) -> list[str]:
        return self.db.column("SELECT id FROM streams WHERE due")

    def parked(self) -> dict[str, str]:
        return dict(self.db.rows("SELECT id, parked FROM streams WHERE parked IS NOT NULL"))

    def events(self, stream: str, after: int = 0, upto: int | None = None) -> list[Stored]:
        with self.snapshot():
            head = self.head(stream)
            last = min(head.seq if head else 0, _LAST if upto is None else max(upto, 0))
            events = list(self.scan(stream, (), after, last))
        if len(events) < last - after:
            missing = min(set(range(after + 1, last + 1)) - {event.seq for event in events})
            raise Damaged(
                f"Event {missing} of {stream} is missing from the log.",
                "Restore a backup, or fork the session from before that event.",
            )
        return events

    def scan(
        self, stream: str, types: Collection[str] = (), after: int = 0, upto: int | None = None
    ) -> Iterator[Stored]:
        wanted = f"AND type IN ({', '.join('?' * len(types))})" if types else ""
        query = f"{_EVENTS} WHERE stream = ? AND seq > ? AND seq <= ? {wanted} ORDER BY seq"
        return map(Stored._make, self.db.each(query, stream, after, _LAST if upto is None else upto, *types))

    def last_of(self, stream: str, type: str) -> Stored | None:
        found = self.db.rows(
            f"{_EVENTS} WHERE stream = ? AND type = ? ORDER BY seq DESC LIMIT 1", stream, type
        )
        return Stored._make(found[0]) if found else None

    def digest(self, stream: str, seq: int) -> bytes | None:
        found: bytes | None = self.db.value(
            "SELECT digest FROM events WHERE stream = ? AND seq = ?", stream, seq
        )
        return found

    def digests(self, stream: str) -> dict[int, bytes]:
        return dict(self.db.rows("SELECT seq, digest FROM events WHERE stream = ?", stream))

    def topic(self, topic: str) -> list[Stored]:
        return list(map(Stored._make, self.db.rows(f"{_EVENTS} WHERE topic = ? ORDER BY position", topic)))

    def streams_on(self, topic: str) -> list[str]:
        return self.db.column("SELECT DISTINCT stream FROM events WHERE topic = ?", topic)

    def sources(self, stream: str) -> dict[str, int]:
        reached = """WITH RECURSIVE reached(id, upto) AS (
                SELECT source, upto FROM sources WHERE stream = ?
                UNION SELECT source, sources.upto FROM sources JOIN reached ON stream = reached.id
            ) SELECT id, max(upto) FROM reached GROUP BY id"""
        return dict(self.db.rows(reached, stream))

    def references(self) -> list[tuple[str, str]]:
        return self.db.rows("SELECT stream, source FROM sources")

    def blob(self, name: str) -> bytes:
        data: bytes | None = self.db.value("SELECT CAST(data AS BLOB) FROM blobs WHERE name = ?", name)
        if data is None:
            raise Damaged(f"Blob {name} is missing from the log.", "Restore a backup.")
        return data

    def inbox(self, stream: str, after: int = 0) -> list[Queued]:
        query = f"SELECT position, {_OPEN} AND stream = ? AND position > ? ORDER BY position"
        return [Queued(row[0], Envelope._make(row[1:])) for row in self.db.rows(query, stream, after)]

    def open_commands(self, type: str) -> list[Envelope]:
        query = f"SELECT {_OPEN} AND type = ? ORDER BY stream, position"
        return list(map(Envelope._make, self.db.rows(query, type)))

    def outcome(self, command: str) -> dict[str, Any] | None:
        found = self.db.value("SELECT outcome FROM inbox WHERE id = ?", command)
        return None if found is None else unpack(found)

    def budget(self, name: str) -> Balance | None:
        return budgets.balance(self.db, name)

    def has_holds(self, stream: str) -> bool:
        return bool(self.db.value("SELECT 1 FROM holds WHERE stream = ? LIMIT 1", stream))

    def listing_row(self, stream: str) -> Listed | None:
        return next(iter(self._listed("stream = ?", stream)), None)

    def rows_under(self, parent: str | None, limit: int = -1) -> list[Listed]:
        return self._listed("parent IS ? ORDER BY cards.rowid DESC LIMIT ?", parent, limit)[::-1]

    def rows_titled(self, title: str) -> list[Listed]:
        return self._listed("title = ? LIMIT 10", title)

    def rows_for_attention(self) -> list[Listed]:
        return self._listed("attention")

    def _listed(self, condition: str, *parameters: object) -> list[Listed]:
        query = "SELECT stream, due, parked, body FROM cards CROSS JOIN streams ON id = stream WHERE"
        rows = self.db.rows(f"{query} {condition}", *parameters)
        return [Listed(stream, bool(due), *rest) for stream, due, *rest in rows]

    def parents(self) -> dict[str, str]:
        return dict(self.db.rows("SELECT stream, parent FROM cards WHERE parent IS NOT NULL"))

    def has_listing(self) -> bool:
        return self._has_table() and bool(self.db.value("SELECT 1 FROM cards LIMIT 1"))

    def _has_table(self) -> bool:
        return bool(self.db.value("SELECT 1 FROM sqlite_master WHERE name = 'cards'"))

    def unlisted(self) -> list[str]:
        lacking = "WHERE id NOT IN (SELECT stream FROM cards)" if self._has_table() else ""
        started = "SELECT id FROM streams JOIN events ON events.stream = id AND events.seq = 1"
        return self.db.column(f"{started} {lacking} ORDER BY position")

    def stand_in(self, rows: Mapping[str, ListingRow]) -> None:
        self.db.run("CREATE TEMP TABLE cards (stream TEXT PRIMARY KEY, parent, title, attention, body)")
        for stream, row in rows.items():
            self.db.run("INSERT INTO temp.cards VALUES (?, ?, ?, ?, ?)", stream, *row)

    def stand_down(self) -> bool:
        lacking = """SELECT 1 FROM temp.cards JOIN streams ON id = stream
            WHERE streams.seq AND stream NOT IN (SELECT stream FROM main.cards) LIMIT 1"""
        with suppress(StoreError):  # There is no listing yet, or a query is still reading the stand-in.
            if not (self.db.connection.in_transaction or self.db.value(lacking)):
                self.db.run("DROP TABLE temp.cards")
                return True
        return False

    def index(self, edition: int) -> SqliteIndex:
        return SqliteIndex(self.db, edition)

    def backup(self, target: Path) -> Copied:
        return backup.copy(self.db, target)

    def check(self) -> int:
        if (fault := self.db.value("PRAGMA quick_check(1)")) != "ok":
            raise Damaged(f"{self.db.path} is damaged ({fault.splitlines()[-1]}).", "Restore a backup.")
        return self.db.path.stat().st_size
