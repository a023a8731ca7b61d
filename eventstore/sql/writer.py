"""`Writer` in SQL. Its methods are described there.

With several writers, a stream's row is its lock. Whatever adds to a stream's events or inbox changes that row
first, so their numbers are in the order of their commits, and a reader's cursor never passes a late one.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AbstractContextManager

from eventstore.codec import digest
from eventstore.dialect import Writable
from eventstore.errors import Stale
from eventstore.records import (
    Activation,
    Amount,
    Commit,
    Envelope,
    ListingRow,
    Queued,
    Refusal,
    Signal,
    Stored,
)
from eventstore.sql import budgets as accounts
from eventstore.sql import leases
from eventstore.sql.reader import SqlReader


class SqlWriter(SqlReader):
    db: Writable

    def in_transaction(self) -> bool:
        return self.db.in_transaction()

    def transaction(self) -> AbstractContextManager[None]:
        return self.db.savepoint() if self.db.in_transaction() else self.db.transaction()

    def landed(self, transaction: int) -> bool:
        return self.db.landed(transaction)

    def lock(self, streams: Collection[str], budgets: Collection[str], limits: Collection[str]) -> None:
        if len(streams) + len(budgets) + len(limits) > 1:
            self.db.lock("streams", streams)
            self.db.lock("pots", budgets)
            self.db.lock("turns", limits)

    def lock_all(self) -> None:
        self.db.lock_all()

    def enqueue(self, envelopes: Iterable[Envelope], sender: str | None = None) -> list[str]:
        add = """INSERT INTO inbox (id, stream, type, version, body) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (id) DO NOTHING"""
        wake = """INSERT INTO streams (id, due, sender) VALUES (?1, TRUE, ?2)
            ON CONFLICT (id) DO UPDATE SET due = TRUE, parked = NULL"""
        woken = []
        for envelope in envelopes:
            if not self.db.value("SELECT 1 FROM inbox WHERE id = ?1", envelope.id):
                self.db.send(wake, envelope.stream, sender)
                if self.db.run(add, *envelope):
                    woken.append(envelope.stream)
        return woken

    def activate(self, stream: str, known: bytes | None = None, engine: str | None = None) -> Activation:
        if engine is not None and not leases.holds(self.db, engine, stream):
            raise Stale(f"This engine's lease on {stream} has ended.")
        take = """INSERT INTO streams (id, epoch) VALUES (?1, 1)
            ON CONFLICT (id) DO UPDATE SET epoch = streams.epoch + 1 RETURNING epoch, seq"""
        [(epoch, seq)] = self.db.rows(take, stream)
        if known is not None and known == self.digest(stream, seq):
            return Activation(epoch, [], True, {}, self.inbox(stream))
        sources = {source: self.events(source, upto=upto) for source, upto in self.sources(stream).items()}
        return Activation(epoch, self.events(stream), False, sources, self.inbox(stream))

    def commit(self, commit: Commit) -> tuple[list[Queued], list[str]]:
        stream, send = commit.stream, self.db.send
        move = "UPDATE streams SET seq = seq + ?1 WHERE id = ?2 AND epoch = ?3 AND seq = ?4"
        if not self.db.run(move, len(commit.events), stream, commit.epoch, commit.expected):
            raise Stale(f"{stream} was taken over by another writer.")
        append = """INSERT INTO events (stream, digest, body, seq, type, version, at, topic)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"""
        for event in commit.events:
            send(
                append, stream, digest(stream, event), self.packing.pack(event.body), *event[:4], event.topic
            )
        for command, outcome in commit.settled:
            send("UPDATE inbox SET outcome = ?1, body = NULL WHERE id = ?2", outcome, command)
        refer = """INSERT INTO sources VALUES (?1, ?2, ?3)
            ON CONFLICT (stream, source) DO UPDATE SET upto = ?3 WHERE sources.upto < ?3"""
        for source, upto in commit.sources:
            send(refer, stream, source, upto)
        self.put_blobs(stream, commit.blobs)
        for name, caps in commit.caps.items():
            accounts.set_caps(self.db, name, caps)
        for charge in commit.charges:
            accounts.charge(self.db, stream, charge)
        if commit.listing_row:
            self.put_row(stream, commit.listing_row)
        woken = self.enqueue(commit.envelopes, stream)
        arrived = self.inbox(stream, commit.seen)
        if commit.release and not arrived:
            send("UPDATE streams SET due = FALSE WHERE id = ?1", stream)
            # Every call that was made is charged by now, so these were reserved and never used.
            send("DELETE FROM holds WHERE stream = ?1", stream)
        return arrived, woken

    def park(self, stream: str, reason: str) -> None:
        aside = "UPDATE streams SET due = FALSE, parked = ?1, epoch = epoch + 1 WHERE id = ?2"
        self.db.send(aside, reason, stream)
        self.forfeit(stream)

    def put_blobs(self, stream: str, blobs: Mapping[str, bytes]) -> None:
        for name, data in sorted(blobs.items()):
            if not self.db.value("SELECT 1 FROM blobs WHERE name = ?1", name):
                packed = self.packing.pack(data)
                self.db.send("INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT DO NOTHING", name, packed)
            self.db.send("INSERT INTO blob_users VALUES (?1, ?2) ON CONFLICT DO NOTHING", stream, name)

    def put_row(self, stream: str, listing_row: ListingRow) -> None:
        # Most commits change the body alone, and naming the other columns would rewrite their indexes.
        body = """UPDATE cards SET body = ?5
            WHERE stream = ?1 AND coalesce(parent, '') = coalesce(?2, '') AND title = ?3 AND attention = ?4"""
        whole = """INSERT INTO cards (stream, parent, title, attention, body) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT (stream) DO UPDATE SET parent = ?2, title = ?3, attention = ?4, body = ?5"""
        if not self.db.run(body, stream, *listing_row):
            self.db.send(whole, stream, *listing_row)

    def clear_listing(self) -> None:
        self.db.lock_all()
        self.db.create_listing()
        self.db.send("DELETE FROM cards")

    def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> Refusal | None:
        self.db.lock("streams", [stream])
        if not self.db.value("SELECT 1 FROM streams WHERE id = ?1 AND epoch = ?2", stream, epoch):
            raise Stale(f"{stream} was taken over by another writer.")
        return accounts.reserve(self.db, stream, number, budgets, need)

    def forfeit(self, stream: str) -> None:
        accounts.forfeit(self.db, stream)

    def take_turn(self, limit: str, gap: float, earliest: float = 0) -> float:
        take = """INSERT INTO turns VALUES (?1, clock() + ?2 + ?3) ON CONFLICT (id) DO UPDATE
            SET free = CASE WHEN turns.free > clock() + ?2 THEN turns.free + ?3 ELSE clock() + ?2 + ?3 END
            RETURNING free - ?3 - clock()"""
        return max(earliest, float(self.db.value(take, limit, earliest, gap)))

    def erase(self, streams: Iterable[str]) -> None:
        self.db.lock_all()
        # The row stays, with no events, so that its epoch goes on fencing any writer that remembers them.
        reset = "UPDATE streams SET seq = 0, epoch = epoch + 1, due = FALSE, parked = NULL, sender = NULL"
        for stream in streams:
            self.db.send(f"{reset} WHERE id = ?1", stream)
            self.forfeit(stream)
            for table in ("events", "inbox", "cards", "sources", "blob_users", "leases"):
                self.db.send(f"DELETE FROM {table} WHERE stream = ?1", stream)
        unused = "SELECT name FROM blobs EXCEPT SELECT name FROM blob_users"
        self.db.send(f"DELETE FROM blobs WHERE name IN ({unused})")

    def redact(self, stream: str, event: Stored) -> None:
        change = "UPDATE events SET body = ?1, digest = ?2 WHERE stream = ?3 AND seq = ?4"
        self.db.send(change, self.packing.pack(event.body), digest(stream, event), stream, event.seq)

    def scrub(self) -> None:
        self.db.scrub()

    def renew(self, engine: str, seconds: float) -> bool:
        return leases.renew(self.db, engine, seconds)

    def claim(self, engine: str, streams: Collection[str]) -> list[str]:
        return leases.claim(self.db, engine, streams)

    def release(self, engine: str, streams: Collection[str]) -> None:
        leases.release(self.db, engine, streams)

    def resign(self, engine: str) -> None:
        leases.resign(self.db, engine)

    def signal(self, signal: Signal) -> None:
        self.db.signal(signal)

    def signals(self) -> AsyncIterator[Signal]:
        return self.db.signals()
