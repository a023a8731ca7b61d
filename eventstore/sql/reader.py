"""`Reader` in SQL. Its methods are described there."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from eventstore.codec import unpack
from eventstore.dialect import Database
from eventstore.errors import Damaged, StoreError
from eventstore.packing import Packing
from eventstore.records import Balance, Copied, Engine, Envelope, Head, Listed, ListingRow, Queued, Stored
from eventstore.sql import backup, budgets, leases
from eventstore.sql.search import TrigramIndex

_EVENTS = "SELECT seq, type, version, at, body, topic FROM events"
_OPEN = "id, stream, type, version, body FROM inbox WHERE outcome IS NULL"
_LAST = 2**62


def _most(limit: int) -> int:
    return _LAST if limit < 0 else min(limit, _LAST)


class SqlReader:
    def __init__(self, db: Database) -> None:
        self.db, self.packing = db, Packing()

    def close(self) -> None:
        self.db.close()

    def snapshot(self) -> AbstractContextManager[None]:
        return self.db.snapshot()

    def revision(self) -> object:
        return self.db.revision()

    def head(self, stream: str) -> Head | None:
        found = self.db.rows("SELECT seq, due, parked, sender, epoch FROM streams WHERE id = ?1", stream)
        return next((Head(seq, bool(due), *rest) for seq, due, *rest in found), None)

    def streams(self, prefix: str = "", limit: int = -1) -> list[str]:
        named = "SELECT id FROM streams WHERE id >= ?1 AND id < ?2 AND seq > 0 ORDER BY id LIMIT ?3"
        return self.db.column(named, prefix, prefix + chr(0x10FFFF), _most(limit))

    def due(self, engine: str | None = None) -> list[str]:
        return leases.due(self.db, engine) if engine else self.db.column("SELECT id FROM streams WHERE due")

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
        wanted = f"AND type IN ({', '.join(f'?{n + 4}' for n in range(len(types)))})" if types else ""
        query = f"{_EVENTS} WHERE stream = ?1 AND seq > ?2 AND seq <= ?3 {wanted} ORDER BY seq"
        return self._stored(self.db.each(query, stream, after, _LAST if upto is None else upto, *types))

    def _stored(self, rows: Iterable[Any]) -> Iterator[Stored]:
        plain, make = self.packing.unpack, Stored._make
        return (
            make((seq, kind, version, at, plain(body), topic)) for seq, kind, version, at, body, topic in rows
        )

    def last_of(self, stream: str, type: str) -> Stored | None:
        found = self.db.rows(
            f"{_EVENTS} WHERE stream = ?1 AND type = ?2 ORDER BY seq DESC LIMIT 1", stream, type
        )
        return next(self._stored(found), None)

    def digest(self, stream: str, seq: int) -> bytes | None:
        found: bytes | None = self.db.value(
            "SELECT digest FROM events WHERE stream = ?1 AND seq = ?2", stream, seq
        )
        return found

    def digests(self, stream: str) -> dict[int, bytes]:
        return dict(self.db.rows("SELECT seq, digest FROM events WHERE stream = ?1", stream))

    def topic(self, topic: str) -> list[Stored]:
        return list(self._stored(self.db.rows(f"{_EVENTS} WHERE topic = ?1 ORDER BY position", topic)))

    def streams_on(self, topic: str) -> list[str]:
        return self.db.column("SELECT DISTINCT stream FROM events WHERE topic = ?1", topic)

    def sources(self, stream: str) -> dict[str, int]:
        reached = """WITH RECURSIVE reached(id, upto) AS (
                SELECT source, upto FROM sources WHERE stream = ?1
                UNION SELECT source, sources.upto FROM sources JOIN reached ON stream = reached.id
            ) SELECT id, max(upto) FROM reached GROUP BY id"""
        return dict(self.db.rows(reached, stream))

    def references(self) -> list[tuple[str, str]]:
        return self.db.rows("SELECT stream, source FROM sources")

    def blob(self, name: str) -> bytes:
        data: bytes | None = self.db.value("SELECT data FROM blobs WHERE name = ?1", name)
        if data is None:
            raise Damaged(f"Blob {name} is missing from the log.", "Restore a backup.")
        return self.packing.unpack(data)

    def inbox(self, stream: str, after: int = 0) -> list[Queued]:
        query = f"SELECT position, {_OPEN} AND stream = ?1 AND position > ?2 ORDER BY position"
        return [Queued(row[0], Envelope._make(row[1:])) for row in self.db.rows(query, stream, after)]

    def open_commands(self, type: str) -> list[Envelope]:
        query = f"SELECT {_OPEN} AND type = ?1 ORDER BY stream, position"
        return list(map(Envelope._make, self.db.rows(query, type)))

    def outcome(self, command: str) -> dict[str, Any] | None:
        found = self.db.value("SELECT outcome FROM inbox WHERE id = ?1", command)
        return None if found is None else unpack(found)

    def budget(self, name: str) -> Balance | None:
        return budgets.balance(self.db, name)

    def has_holds(self, stream: str) -> bool:
        return bool(self.db.value("SELECT 1 FROM holds WHERE stream = ?1 LIMIT 1", stream))

    def engines(self) -> list[Engine]:
        return leases.engines(self.db)

    def holder(self, stream: str) -> str | None:
        return leases.holder(self.db, stream)

    def listing_row(self, stream: str) -> Listed | None:
        return next(iter(self._listed("stream = ?1", stream)), None)

    def rows_under(self, parent: str | None, limit: int = -1) -> list[Listed]:
        newest = "ORDER BY cards.rowid DESC LIMIT ?1"
        if parent is None:
            return self._listed(f"parent IS NULL {newest}", _most(limit))[::-1]
        return self._listed(f"parent = ?2 {newest}", _most(limit), parent)[::-1]

    def rows_titled(self, title: str) -> list[Listed]:
        return self._listed("title = ?1 LIMIT 10", title)

    def rows_for_attention(self) -> list[Listed]:
        return self._listed("attention")

    def _listed(self, condition: str, *parameters: object) -> list[Listed]:
        query = "SELECT stream, due, parked, body FROM cards CROSS JOIN streams WHERE id = stream AND"
        rows = self.db.rows(f"{query} {condition}", *parameters)
        return [Listed(stream, bool(due), *rest) for stream, due, *rest in rows]

    def parents(self) -> dict[str, str]:
        return dict(self.db.rows("SELECT stream, parent FROM cards WHERE parent IS NOT NULL"))

    def has_listing(self) -> bool:
        return self.db.has_table("cards") and bool(self.db.value("SELECT 1 FROM cards LIMIT 1"))

    def unlisted(self) -> list[str]:
        lacking = "WHERE NOT EXISTS (SELECT 1 FROM cards WHERE cards.stream = id)"
        started = "SELECT id FROM streams JOIN events ON events.stream = id AND events.seq = 1"
        query = f"{started} {lacking if self.db.has_table('cards') else ''} ORDER BY position"
        with self.db.patiently():
            return self.db.column(query)

    def stand_in(self, rows: Mapping[str, ListingRow]) -> None:
        with self.db.scratch():
            self.db.run("""CREATE TEMP TABLE cards (
                rowid INTEGER, stream TEXT PRIMARY KEY, parent TEXT, title TEXT, attention BOOLEAN, body BYTEA
            )""")
            for number, (stream, row) in enumerate(rows.items()):
                self.db.send("INSERT INTO cards VALUES (?1, ?2, ?3, ?4, ?5, ?6)", number, stream, *row)

    def stand_down(self) -> bool:
        lacking = f"""SELECT 1 FROM {self.db.TEMPORARY}.cards AS own JOIN streams ON id = stream WHERE seq > 0
            AND NOT EXISTS (SELECT 1 FROM {self.db.SCHEMA}.cards WHERE stream = id) LIMIT 1"""
        with suppress(StoreError):  # There is no listing yet, or a query is still reading the stand-in.
            if not (self.db.in_transaction() or self.db.value(lacking)):
                with self.db.scratch():
                    self.db.run(f"DROP TABLE {self.db.TEMPORARY}.cards")
                return True
        return False

    def index(self, edition: int) -> TrigramIndex:
        return TrigramIndex(self.db, self.packing, edition)

    def backup(self, target: Path) -> Copied:
        return backup.copy(self.db, target)

    def check(self) -> int:
        return self.db.check()
