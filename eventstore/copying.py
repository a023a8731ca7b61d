"""These functions copy an event store between two databases, row by row, and verify the copy."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from eventstore.codec import digest
from eventstore.compression import Compressor
from eventstore.dialect import Database, WritableDatabase
from eventstore.errors import Damaged, StoreError
from eventstore.records import CopyReport, StoredEvent

D = TypeVar("D", bound=Database)


class _Table(NamedTuple):
    name: str
    key: str
    rest: str
    compressed: bool = False
    """Whether the last column is compressed."""
    page: int = 1000


_EVENTS = _Table("events", "position", "stream, digest, seq, type, version, at, topic, body", compressed=True)
_BLOBS = _Table("blobs", "name", "data", compressed=True, page=20)
_TABLES = (
    _EVENTS,
    _BLOBS,
    _Table("streams", "id", "seq, epoch, due, parked, sender"),
    _Table("inbox", "position", "id, stream, type, version, outcome, body"),
    _Table("blob_users", "stream, name", ""),
    _Table("sources", "stream, source", "upto"),
    _Table("pots", "id", "max_cost, max_tokens, max_seconds, cost, tokens, seconds"),
    _Table("holds", "stream, number, pot", "cost, tokens"),
    _Table("alarms", "stream", "at"),
    _Table("bookmarks", "id", "position, engine, expires"),
    _Table("cards", "rowid", "stream, parent, title, attention, body"),
)


def require_complete(db: D) -> D:
    """Refuses an unfinished copy, which is marked by the table `arriving`."""
    if db.has_table("arriving"):
        db.close()
        raise StoreError(f"{db.name} is a copy that was not finished.", "Migrate to it again to finish it.")
    return db


def copy(source: Database, target: WritableDatabase, progress: Callable[[str, int], None]) -> CopyReport:
    with source.snapshot():
        state = _fingerprint(source)
        _prepare(target, state)
        copy_rows(source, target, progress)
    copied = verify(target)
    if copied.damage and copied.damage != verify(source).damage:
        raise Damaged(f"The copy does not read back: {copied.damage}.", "Migrate to another place.")
    if _fingerprint(source) != state:
        raise StoreError(f"{source.name} was written to meanwhile.", "Stop its engines, and migrate again.")
    if _fingerprint(target) != state:
        raise StoreError(f"{target.name} was written to meanwhile.", "Migrate to another place.")
    with target.transaction():
        target.send("DROP TABLE arriving")
    return copied


def _fingerprint(db: Database) -> bytes:
    """Returns a hash that changes whenever a command is added or settled, or a stream advances."""
    queries = (
        "SELECT count(*), CAST(sum(seq) AS BIGINT), CAST(sum(epoch) AS BIGINT) FROM streams",
        "SELECT count(*), count(outcome), max(position) FROM inbox",
        "SELECT position, digest FROM events ORDER BY position DESC LIMIT 1",
        *(f"SELECT count(*) FROM {table}" for table in ("events", "blobs", "holds")),
    )
    with db.without_timeout():
        return hashlib.sha256(repr([db.rows(query) for query in queries]).encode()).digest()


def _prepare(target: WritableDatabase, state: bytes) -> None:
    """Marks the target as unfinished. Keeps an earlier partial copy only if the source is unchanged."""
    with target.transaction(), target.without_timeout():
        target.lock_all()
        if not target.has_table("arriving"):
            if target.value("SELECT 1 FROM streams LIMIT 1"):
                raise StoreError(f"{target.name} holds sessions already.", "Choose an empty database.")
            target.send("CREATE TABLE arriving (state TEXT)")
        if target.value("SELECT state FROM arriving") != state.hex():
            for name in ("arriving", *(table.name for table in _TABLES)):
                target.run(f"DELETE FROM {name}")
            target.send("INSERT INTO arriving VALUES (?1)", state.hex())


def copy_rows(source: Database, target: WritableDatabase, progress: Callable[[str, int], None]) -> None:
    """Copies the rows after the last that `target` has, and compresses format 1's plain data."""
    compressor = Compressor()
    for table in _TABLES:
        if not source.has_table(table.name):
            continue  # The listing can be lost, and an earlier release had fewer tables.
        backwards = ", ".join(f"{column} DESC" for column in table.key.split(", "))
        [last] = target.rows(f"SELECT {table.key} FROM {table.name} ORDER BY {backwards} LIMIT 1") or [()]
        for page in _pages(source, table, last):
            insert = f"INSERT INTO {table.name} ({_columns(table)}) VALUES ({_placeholders(page[0])})"
            with target.transaction():
                for *row, end in page:
                    stored = compressor.compress(compressor.decompress(end)) if table.compressed else end
                    target.send(insert, *row, stored)
            progress(table.name, len(page))
    target.reset_sequences()


def verify(store: Database) -> CopyReport:
    """Reads every event and blob, and compares it with its digest."""
    with store.snapshot(), store.without_timeout():
        [(events, blobs)] = store.rows("SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM blobs)")
        streams = store.column("SELECT id FROM streams WHERE seq > 0 ORDER BY id")
        return CopyReport(streams, events, blobs, next(_damage(store), None))


def _damage(store: Database) -> Iterator[str]:
    unpack = Compressor().decompress
    gaps = "SELECT min(id) FROM streams WHERE seq != (SELECT count(*) FROM events WHERE stream = id)"
    if stream := store.value(gaps):
        yield f"an event of {stream} is missing"
    for page in _pages(store, _EVENTS):
        for _, stream, recorded, seq, kind, version, at, topic, body in page:
            if digest(stream, StoredEvent(seq, kind, version, at, unpack(body), topic)) != recorded:
                yield f"event {seq} of {stream} was altered"
    lost = store.column("SELECT name FROM blob_users EXCEPT SELECT name FROM blobs ORDER BY name")
    for page in _pages(store, _BLOBS):
        lost += [name for name, data in page if hashlib.sha256(unpack(data)).hexdigest() != name]
    for name in lost:
        if stream := store.value("SELECT min(stream) FROM blob_users WHERE name = ?1", name):
            yield f"a blob of {stream} is missing or altered"


def _pages(db: Database, table: _Table, after: Sequence[Any] = ()) -> Iterator[list[Any]]:
    while page := db.rows(
        f"SELECT {_columns(table)} FROM {table.name} "
        f"{f'WHERE ({table.key}) > ({_placeholders(after)})' if after else ''} "
        f"ORDER BY {table.key} LIMIT {table.page}",
        *after,
    ):
        yield page
        after = page[-1][: table.key.count(",") + 1]


def _columns(table: _Table) -> str:
    return f"{table.key}, {table.rest}".rstrip(", ")


def _placeholders(values: Sequence[object]) -> str:
    return ", ".join(f"?{number}" for number in range(1, len(values) + 1))
