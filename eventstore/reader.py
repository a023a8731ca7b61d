"""`Reader` has every read-only query of the event store: events, inboxes, blobs, budgets and the listing."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any

from eventstore import backup, budgets, terms
from eventstore.codec import unpack
from eventstore.compression import Compressor
from eventstore.dialect import Database
from eventstore.errors import Damaged
from eventstore.records import (
    FIRST,
    Balance,
    CopyReport,
    Cursor,
    EngineLease,
    Envelope,
    Head,
    InboxEntry,
    ListingEntry,
    ListingRow,
    StoredEvent,
)
from eventstore.search_index import SearchIndex
from eventstore.sqlite.database import Sqlite

_EVENTS = "SELECT seq, type, version, at, body, topic FROM events"
_OPEN = "id, stream, type, version, body FROM inbox WHERE outcome IS NULL"
_LEASED = "FROM leases JOIN engines ON engines.id = leases.engine AND expires > clock()"
_LAST = 2**62
_AT_ONCE = 50


def _row_limit(limit: int) -> int:
    return _LAST if limit < 0 else min(limit, _LAST)


class Reader:
    """Is not thread-safe. A `limit` of -1 means no limit."""

    def __init__(self, db: Database) -> None:
        self.db, self.compressor = db, Compressor()
        self._listing = db
        """What the listing's queries run on. They may name only the listing's tables and `streams`."""

    def close(self) -> None:
        if self._listing is not self.db:
            self._listing.close()
        self.db.close()

    def snapshot(self) -> AbstractContextManager[None]:
        """Makes all reads in the block see the store as it was at one moment."""
        return self.db.snapshot()

    def revision(self) -> object:
        """Returns a cheap value that changes when another connection commits."""
        return self.db.revision()

    def head(self, stream: str) -> Head | None:
        found = self.db.rows("SELECT seq, due, parked, sender, epoch FROM streams WHERE id = ?1", stream)
        return next((Head(seq, bool(due), *rest) for seq, due, *rest in found), None)

    def heads(self, streams: Iterable[str]) -> dict[str, Head]:
        """Returns the head of each of these streams that has one."""
        # Every query has the same text, so that it is prepared once.
        marks = ", ".join(f"?{n + 1}" for n in range(_AT_ONCE))
        query = f"SELECT id, seq, due, parked, sender, epoch FROM streams WHERE id IN ({marks})"
        names, found = iter(streams), {}
        while some := list(islice(names, _AT_ONCE)):
            for name, seq, due, *rest in self.db.rows(query, *some, *[""] * (_AT_ONCE - len(some))):
                found[name] = Head(seq, bool(due), *rest)
        return found

    def streams(self, prefix: str = "", limit: int = -1) -> list[str]:
        """Returns the sorted names of the streams that have events."""
        named = "SELECT id FROM streams WHERE id >= ?1 AND id < ?2 AND seq > 0 ORDER BY id LIMIT ?3"
        return self.db.column(named, prefix, prefix + chr(0x10FFFF), _row_limit(limit))

    def due(self, engine: str | None = None) -> list[str]:
        """Returns the streams with work to do, except those leased to an engine other than `engine`."""
        if not engine:
            return self.db.column("SELECT id FROM streams WHERE due")
        elsewhere = f"SELECT 1 {_LEASED} WHERE stream = streams.id AND engine != ?1"
        return self.db.column(f"SELECT id FROM streams WHERE due AND NOT EXISTS ({elsewhere})", engine)

    def alarms(self, upto: float = _LAST, limit: int = -1) -> dict[str, float]:
        """Returns when each resting stream has work to do by itself, earliest first."""
        query = "SELECT stream, at FROM alarms WHERE at <= ?1 ORDER BY at LIMIT ?2"
        return (
            dict(self.db.rows(query, float(upto), _row_limit(limit))) if self.db.has_table("alarms") else {}
        )

    def next_alarm(self) -> float | None:
        return next(iter(self.alarms(limit=1).values()), None)

    def has_alarm(self, stream: str) -> bool:
        query = "SELECT 1 FROM alarms WHERE stream = ?1"
        return self.db.has_table("alarms") and bool(self.db.value(query, stream))

    def bookmark(self, name: str) -> int | None:
        position: int | None = self.db.value("SELECT position FROM bookmarks WHERE id = ?1", name)
        return position

    def parked(self) -> dict[str, str]:
        return dict(self.db.rows("SELECT id, parked FROM streams WHERE parked IS NOT NULL"))

    def events(self, stream: str, after: int = 0, upto: int | None = None) -> list[StoredEvent]:
        """Returns the events in order. Raises `Damaged` if one is missing."""
        with self.snapshot():
            head, after = self.head(stream), max(after, 0)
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
    ) -> Iterator[StoredEvent]:
        """Yields the events in order, without checking for gaps. Empty `types` means all types."""
        wanted = f"AND type IN ({', '.join(f'?{n + 4}' for n in range(len(types)))})" if types else ""
        query = f"{_EVENTS} WHERE stream = ?1 AND seq > ?2 AND seq <= ?3 {wanted} ORDER BY seq"
        return self._stored(self.db.each(query, stream, after, _LAST if upto is None else upto, *types))

    def _stored(self, rows: Iterable[Any]) -> Iterator[StoredEvent]:
        plain, make = self.compressor.decompress, StoredEvent._make
        return (
            make((seq, kind, version, at, plain(body), topic)) for seq, kind, version, at, body, topic in rows
        )

    def last_of(self, stream: str, type: str, before: int = _LAST) -> StoredEvent | None:
        query = f"{_EVENTS} WHERE stream = ?1 AND type = ?2 AND seq < ?3 ORDER BY seq DESC LIMIT 1"
        return next(self._stored(self.db.rows(query, stream, type, before)), None)

    def events_from(self, stream: str, type: str) -> list[StoredEvent]:
        """Returns the events from the last one of this type on, or all if there is none."""
        last = self.last_of(stream, type)
        return self.events(stream, last.seq - 1 if last else 0)

    def digest(self, stream: str, seq: int) -> bytes | None:
        found: bytes | None = self.db.value(
            "SELECT digest FROM events WHERE stream = ?1 AND seq = ?2", stream, seq
        )
        return found

    def digests(self, stream: str) -> dict[int, bytes]:
        return dict(self.db.rows("SELECT seq, digest FROM events WHERE stream = ?1", stream))

    def topic(self, topic: str) -> list[StoredEvent]:
        """Returns a topic's events from all streams, in commit order."""
        return list(self._stored(self.db.rows(f"{_EVENTS} WHERE topic = ?1 ORDER BY position", topic)))

    def tail(self, types: Collection[str], after: int, upto: int) -> list[tuple[str, StoredEvent]]:
        """Returns all streams' events of these types between two log positions, each with its stream."""
        wanted = ", ".join(f"?{n + 3}" for n in range(len(types)))
        return self._with_streams(
            f"position > ?1 AND position <= ?2 AND type IN ({wanted})", after, upto, *types
        )

    def first_position_since(self, at: float, after: int) -> int | None:
        """Returns the position of the first event from this time on, among those after a position."""
        found: int | None = self.db.value(
            "SELECT min(position) FROM events WHERE position > ?1 AND at >= ?2", after, at
        )
        return found

    def announced(self, prefixes: Sequence[str], after: int) -> tuple[int, dict[int, str]]:
        """Returns the log's end, and by position the streams of later events whose topic has a prefix."""
        places = ", ".join(f"?{n + 3}" for n in range(len(prefixes)))
        wanted = " OR ".join(
            f"substr(topic, 1, {size}) IN ({places})" for size in sorted({*map(len, prefixes)})
        )
        query = f"SELECT position, stream FROM events WHERE position > ?1 AND position <= ?2 AND ({wanted})"
        end: int = self.db.value("SELECT max(position) FROM events") or 0
        return end, dict(self.db.rows(query, after, end, *prefixes)) if end > after else {}

    def position(self) -> int:
        """Returns a log position at or below which every event is visible. It may be 0 under heavy writes."""
        return self.db.stable_position()

    def topic_by_stream(self, topic: str) -> list[tuple[str, StoredEvent]]:
        """Like `topic`, with each event's stream."""
        return self._with_streams("topic = ?1", topic)

    def _with_streams(self, condition: str, *values: object) -> list[tuple[str, StoredEvent]]:
        columns = "stream, seq, type, version, at, body, topic"
        rows = self.db.rows(f"SELECT {columns} FROM events WHERE {condition} ORDER BY position", *values)
        return list(zip((row[0] for row in rows), self._stored(row[1:] for row in rows), strict=True))

    def streams_on(self, topic: str) -> list[str]:
        return self.db.column("SELECT DISTINCT stream FROM events WHERE topic = ?1", topic)

    def sources(self, stream: str) -> dict[str, int]:
        """Maps each stream that this one refers to, even indirectly, to the last event it needs."""
        reached = """WITH RECURSIVE reached(id, upto) AS (
                SELECT source, upto FROM sources WHERE stream = ?1
                UNION SELECT source, sources.upto FROM sources JOIN reached ON stream = reached.id
            ) SELECT id, max(upto) FROM reached GROUP BY id"""
        return dict(self.db.rows(reached, stream))

    def dependants(self, source: str) -> list[str]:
        """Returns the streams that refer to this one directly."""
        return self.db.column("SELECT stream FROM sources WHERE source = ?1 ORDER BY stream", source)

    def blob(self, name: str) -> bytes:
        data: bytes | None = self.db.value("SELECT data FROM blobs WHERE name = ?1", name)
        if data is None:
            raise Damaged(f"Blob {name} is missing from the log.", "Restore a backup.")
        return self.compressor.decompress(data)

    def inbox(self, stream: str, after: int = 0) -> list[InboxEntry]:
        """Returns the stream's unsettled commands, in order."""
        query = f"SELECT position, {_OPEN} AND stream = ?1 AND position > ?2 ORDER BY position"
        return [InboxEntry(row[0], Envelope._make(row[1:])) for row in self.db.rows(query, stream, after)]

    def count_commands(self, stream: str, type: str) -> int:
        """Counts the stream's unsettled commands of one type, without reading them."""
        query = "SELECT count(*) FROM inbox WHERE outcome IS NULL AND stream = ?1 AND type = ?2"
        return int(self.db.value(query, stream, type))

    def open_commands(self, type: str) -> list[Envelope]:
        """Returns all streams' unsettled commands of one type, in order within each stream."""
        query = f"SELECT {_OPEN} AND type = ?1 ORDER BY stream, position"
        return list(map(Envelope._make, self.db.rows(query, type)))

    def outcome(self, command: str) -> dict[str, Any] | None:
        found = self.db.value("SELECT outcome FROM inbox WHERE id = ?1", command)
        return None if found is None else unpack(found)

    def budget(self, name: str) -> Balance | None:
        return budgets.balance(self.db, name)

    def has_holds(self, stream: str) -> bool:
        return bool(self.db.value("SELECT 1 FROM holds WHERE stream = ?1 LIMIT 1", stream))

    def engines(self) -> list[EngineLease]:
        """Returns the engines whose lease is unexpired. With SQLite, only the writer sees any."""
        if not self.db.has_table("engines"):
            return []
        busy = "SELECT engine, count(*) FROM streams JOIN leases ON stream = id WHERE due GROUP BY engine"
        due = dict(self.db.rows(busy))
        live = self.db.rows("SELECT id, expires - clock() FROM engines WHERE expires > clock() ORDER BY id")
        return [EngineLease(name, left, due.get(name, 0)) for name, left in live]

    def holder(self, stream: str) -> str | None:
        """Returns the live engine that has claimed the stream."""
        found: str | None = self.db.value(f"SELECT engine {_LEASED} WHERE stream = ?1", stream)
        return found

    def listing_row(self, stream: str) -> ListingEntry | None:
        return next(iter(self._listed("stream = ?1", stream)), None)

    def rows_under(self, parent: str | None, limit: int = -1) -> list[ListingEntry]:
        """Returns the newest `limit` listing rows with this parent, oldest first."""
        newest = "ORDER BY cards.rowid DESC LIMIT ?1"
        if parent is None:
            return self._listed(f"parent IS NULL {newest}", _row_limit(limit))[::-1]
        return self._listed(f"parent = ?2 {newest}", _row_limit(limit), parent)[::-1]

    def rows_titled(self, title: str) -> list[ListingEntry]:
        return self._listed("title = ?1 LIMIT 10", title)

    def rows_for_attention(self) -> list[ListingEntry]:
        return self._listed("attention")

    def _listed(self, condition: str, *parameters: object) -> list[ListingEntry]:
        query = "SELECT stream, due, parked, body FROM cards CROSS JOIN streams WHERE id = stream AND"
        rows = self._listing.rows(f"{query} {condition}", *parameters)
        return [ListingEntry(stream, bool(due), *rest) for stream, due, *rest in rows]

    def find(
        self, wanted: Sequence[str], order: str | None = None, below: Cursor = FIRST, limit: int = -1
    ) -> list[tuple[Cursor, ListingEntry]]:
        """Returns the indexed rows that have all the terms, highest rank first.

        With `order`, they have that term too, and it gives the rank.
        """
        found, parameters = terms.query(self.db, wanted, order, below, _row_limit(limit))
        return self._ranked(found, *parameters)

    def unfindable(self) -> list[tuple[Cursor, ListingEntry]]:
        """Returns the rows that `find` misses or misjudges: those not indexed yet, and parked streams'."""
        if self._listing is not self.db:
            return self._ranked("SELECT rowid AS ranked, stream FROM cards")
        ranked = f"SELECT {terms.PLACE.format('cards.stream')} AS ranked, stream FROM cards"
        if not self.has_terms():
            return self._ranked(ranked)
        parked = f"SELECT {terms.PLACE.format('id')}, id FROM streams WHERE parked IS NOT NULL"
        return self._ranked(f"{ranked} WHERE terms IS NULL UNION {parked}")

    def _ranked(self, found: str, *parameters: object) -> list[tuple[Cursor, ListingEntry]]:
        query = f"""SELECT ranked, stream, (SELECT due FROM streams WHERE id = stream),
            (SELECT parked FROM streams WHERE id = stream), (SELECT body FROM cards WHERE stream = hit.stream)
            FROM ({found}) AS hit ORDER BY ranked DESC, stream DESC"""
        return [
            (Cursor(float(rank), stream), ListingEntry(stream, bool(due), parked, body))
            for rank, stream, due, parked, body in self._listing.rows(query, *parameters)
            if body is not None
        ]

    def has_terms(self) -> bool:
        """Returns False until this release has opened the store for writing, or if the listing is lost."""
        return self._listing is self.db and self.db.has_table("terms")

    def unindexed(self) -> list[ListingEntry]:
        return self._listed("terms IS NULL")

    def has_listing(self) -> bool:
        """Returns False if the listing was dropped or emptied."""
        return self.db.has_table("cards") and bool(self.db.value("SELECT 1 FROM cards LIMIT 1"))

    def unlisted(self) -> list[str]:
        """Returns the streams that have events but no listing row, oldest first."""
        lacking = "WHERE NOT EXISTS (SELECT 1 FROM cards WHERE cards.stream = id)"
        started = "SELECT id FROM streams JOIN events ON events.stream = id AND events.seq = 1"
        query = f"{started} {lacking if self.db.has_table('cards') else ''} ORDER BY position"
        with self.db.without_timeout():
            return self.db.column(query)

    def use_temporary_listing(self, rows: Mapping[str, ListingRow]) -> None:
        """Gives this reader a listing in memory, in place of one that was lost.

        A temporary table would not do, since behind a pooler it would be left to another application.
        """
        from eventstore.sqlite.schema import create_listing  # Its libraries would slow every listing.

        own = Sqlite(self.db.folder / "listing", "memory")
        own.run("CREATE TABLE streams (id TEXT PRIMARY KEY, due INTEGER, parked TEXT)")
        create_listing(own)
        with self.db.without_timeout():
            for head in self.db.rows("SELECT id, due, parked FROM streams"):
                own.run("INSERT INTO streams VALUES (?1, ?2, ?3)", *head)
        for stream, row in rows.items():
            own.run("INSERT INTO cards VALUES (?1, ?2, ?3, ?4, ?5, NULL)", stream, *row[:4])
        self._listing = own

    def drop_temporary_listing(self) -> bool:
        """Drops the temporary listing if the real one has its rows by now. Returns whether it did."""
        if self.db.in_transaction() or not self.db.has_table("cards"):
            return False
        if not set(self.unlisted()).isdisjoint(self._listing.column("SELECT stream FROM cards")):
            return False
        self._listing.close()
        self._listing = self.db
        return True

    def index(self, edition: int) -> SearchIndex:
        """Returns the search index. One that was built for another `edition` is rebuilt."""
        return SearchIndex(self.db, self.compressor, edition)

    def backup(self, target: Path) -> CopyReport:
        """Copies a snapshot to a new SQLite file. Raises `FileExistsError` if `target` exists."""
        return backup.copy(self.db, target)

    def check(self) -> int:
        """Returns the store's size in bytes. Raises `Damaged` if the database's own check fails."""
        return self.db.check()
