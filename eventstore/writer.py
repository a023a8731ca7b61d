"""`Writer` has every change to the event store: commits, commands, budgets, leases and deletion.

With several writers, a stream's row is its lock. Whatever adds to a stream's events or inbox updates that row
first. So positions are in commit order, and a reader's cursor never skips a late commit.
"""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AbstractContextManager

from eventstore import budgets as accounts
from eventstore import terms
from eventstore.codec import digest, pack
from eventstore.dialect import WritableDatabase
from eventstore.errors import Stale
from eventstore.reader import Reader
from eventstore.records import (
    Activation,
    Amount,
    BudgetRefusal,
    Commit,
    Envelope,
    InboxEntry,
    ListingRow,
    Signal,
    StoredEvent,
)

_ENGINE_RETENTION_SECONDS = 86_400


class Writer(Reader):
    """Every write except `scrub` must run in a `transaction`, which can group many under one fsync."""

    db: WritableDatabase

    def in_transaction(self) -> bool:
        """Also returns False after a failure that made the database roll everything back."""
        return self.db.in_transaction()

    def transaction(self) -> AbstractContextManager[None]:
        """Commits durably when the block ends. A nested one is a savepoint, which can fail alone.

        After `DiskFull` or `Unavailable` the outer transaction must end, and can be retried whole.
        """
        return self.db.savepoint() if self.db.in_transaction() else self.db.transaction()

    def landed(self, transaction: int) -> bool:
        """Returns whether a commit that raised `InDoubt` took effect. Raises `Unavailable` until known."""
        return self.db.landed(transaction)

    def lock(self, streams: Collection[str], budgets: Collection[str], limits: Collection[str]) -> None:
        """Locks, in a fixed order, the rows that a transaction will change. This only avoids deadlocks."""
        if len(streams) + len(budgets) + len(limits) > 1:
            self.db.lock("streams", streams)
            self.db.lock("pots", budgets)
            self.db.lock("turns", limits)

    def lock_all(self) -> None:
        """Stops other writers from changing any stream until this transaction ends."""
        self.db.lock_all()

    def enqueue(self, envelopes: Iterable[Envelope], sender: str | None = None) -> list[str]:
        """Adds commands to inboxes, ignoring known ids. Returns the streams that got a new one."""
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

    def ring(self, streams: Iterable[str], now: float) -> list[str]:
        """Makes these streams due if their alarm's time has come, and returns those."""
        rung = [
            it for it in streams if self.db.run("DELETE FROM alarms WHERE stream = ?1 AND at <= ?2", it, now)
        ]
        for stream in rung:
            self.db.send("UPDATE streams SET due = TRUE, parked = NULL WHERE id = ?1", stream)
        return rung

    def activate(
        self, stream: str, known: bytes | None = None, engine: str | None = None, snapshot: str = ""
    ) -> Activation:
        """Takes over the stream from any earlier writer. `known` is the digest of the caller's last event.

        With a `snapshot`, the events start at the last one of that type.
        Raises `Stale` if `engine` is given and does not hold the stream's lease.
        """
        if engine is not None:
            self.db.lock("streams", [stream])
            if self.holder(stream) != engine:
                raise Stale(f"This engine's lease on {stream} has ended.")
        take = """INSERT INTO streams (id, epoch) VALUES (?1, 1)
            ON CONFLICT (id) DO UPDATE SET epoch = streams.epoch + 1 RETURNING epoch, seq"""
        [(epoch, seq)] = self.db.rows(take, stream)
        if known is not None and known == self.digest(stream, seq):
            return Activation(epoch, [], True, {}, self.inbox(stream))
        sources = {source: self.events(source, upto=upto) for source, upto in self.sources(stream).items()}
        events = self.events_from(stream, snapshot) if snapshot else self.events(stream)
        return Activation(epoch, events, False, sources, self.inbox(stream))

    def commit(self, commit: Commit) -> tuple[list[InboxEntry], list[str]]:
        """Returns the stream's new commands, and the streams that this commit woke. Raises `Stale`."""
        stream, send = commit.stream, self.db.send
        move = "UPDATE streams SET seq = seq + ?1 WHERE id = ?2 AND epoch = ?3 AND seq = ?4"
        if not self.db.run(move, len(commit.events), stream, commit.epoch, commit.expected):
            raise Stale(f"{stream} was taken over by another writer.")
        append = """INSERT INTO events (stream, digest, body, seq, type, version, at, topic)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"""
        for event in commit.events:
            body = self.compressor.compress(event.body)
            send(append, stream, digest(stream, event), body, *event[:4], event.topic)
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
            send("DELETE FROM alarms WHERE stream = ?1", stream)
            if commit.alarm is not None:
                send("INSERT INTO alarms VALUES (?1, ?2)", stream, commit.alarm)
        return arrived, woken

    def park(self, stream: str, reason: str) -> None:
        """Fences a stream, charges its reservations, and suspends it until its next command."""
        aside = "UPDATE streams SET due = FALSE, parked = ?1, epoch = epoch + 1 WHERE id = ?2"
        self.db.send(aside, reason, stream)
        self.forfeit(stream)

    def put_blobs(self, stream: str, blobs: Mapping[str, bytes]) -> None:
        for name, data in sorted(blobs.items()):
            if not self.db.value("SELECT 1 FROM blobs WHERE name = ?1", name):
                packed = self.compressor.compress(data)
                self.db.send("INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT DO NOTHING", name, packed)
            self.db.send("INSERT INTO blob_users VALUES (?1, ?2) ON CONFLICT DO NOTHING", stream, name)

    def put_row(self, stream: str, listing_row: ListingRow) -> None:
        # Most commits change the body alone, and naming the other columns would rewrite their indexes.
        # Without `IS TRUE`, PostgreSQL looks for the row by its title, which thousands may share.
        body = """UPDATE cards SET body = ?5 WHERE stream = ?1 AND (
            coalesce(parent, '') = coalesce(?2, '') AND title = ?3 AND attention = ?4 AND terms = ?6
        ) IS TRUE"""
        whole = """INSERT INTO cards (stream, parent, title, attention, body, terms)
            VALUES (?1, ?2, ?3, ?4, ?5, '')
            ON CONFLICT (stream) DO UPDATE SET parent = ?2, title = ?3, attention = ?4, body = ?5
            RETURNING terms"""
        packed = pack(listing_row.terms)
        if self.db.run(body, stream, *listing_row[:4], packed):
            return
        if (stored := self.db.value(whole, stream, *listing_row[:4])) != packed:
            terms.replace(self.db, stream, stored, listing_row.terms)
            self.db.send("UPDATE cards SET terms = ?2 WHERE stream = ?1", stream, packed)

    def restore_row(self, stream: str, listing_row: ListingRow) -> None:
        """Puts a row that the listing or its index lacks. One that a commit has written meanwhile stays."""
        self.db.lock("streams", [stream])
        indexed = "SELECT 1 FROM cards WHERE stream = ?1 AND terms IS NOT NULL"
        if (head := self.head(stream)) and head.seq and not self.db.value(indexed, stream):
            self.put_row(stream, listing_row)

    def clear_listing(self) -> None:
        self.db.lock_all()
        self.db.create_listing()
        self.db.send("DELETE FROM cards")
        self.db.send("DELETE FROM terms")

    def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> BudgetRefusal | None:
        """Reserves `need` in all the budgets or in none. A new budget is created with the given caps."""
        self.db.lock("streams", [stream])
        if not self.db.value("SELECT 1 FROM streams WHERE id = ?1 AND epoch = ?2", stream, epoch):
            raise Stale(f"{stream} was taken over by another writer.")
        return accounts.reserve(self.db, stream, number, budgets, need)

    def forfeit(self, stream: str) -> None:
        """Charges all of a stalled stream's reservations in full, so that others stop waiting for them."""
        accounts.forfeit(self.db, stream)

    def take_turn(self, limit: str, gap: float, earliest: float = 0) -> float:
        """Books a slot under a rate limit, and returns the seconds to wait for it.

        The slot is at least `earliest` seconds away, and the next caller's is `gap` seconds later.
        """
        take = """INSERT INTO turns VALUES (?1, clock() + ?2 + ?3) ON CONFLICT (id) DO UPDATE
            SET free = CASE WHEN turns.free > clock() + ?2 THEN turns.free + ?3 ELSE clock() + ?2 + ?3 END
            RETURNING free - ?3 - clock()"""
        return max(earliest, float(self.db.value(take, limit, earliest, gap)))

    def take_bookmark(self, name: str, start: int, engine: str, seconds: float) -> int | None:
        """Leases a bookmark and returns its position, unless another engine has it. A new one has `start`."""
        take = """INSERT INTO bookmarks VALUES (?1, ?2, ?3, clock() + ?4) ON CONFLICT (id) DO UPDATE
            SET engine = ?3, expires = clock() + ?4
            WHERE bookmarks.engine = ?3 OR bookmarks.expires <= clock() RETURNING position"""
        position: int | None = self.db.value(take, name, start, engine, seconds)
        return position

    def move_bookmark(self, name: str, position: int) -> None:
        """Moves it forward, and ends its lease."""
        move = "UPDATE bookmarks SET position = ?2, expires = 0 WHERE id = ?1 AND position <= ?2"
        self.db.send(move, name, position)

    def erase(self, streams: Iterable[str]) -> None:
        """Deletes the streams' data and fences them. The bytes stay on disk until `scrub`."""
        self.db.lock_all()
        # The row stays, with no events, so that its epoch goes on fencing any writer that remembers them.
        reset = "UPDATE streams SET seq = -1, epoch = epoch + 1, due = FALSE, parked = NULL, sender = NULL"
        for stream in streams:
            self.db.send(f"{reset} WHERE id = ?1", stream)
            self.forfeit(stream)
            for table in ("events", "cards", "terms", "sources", "blob_users", "leases", "alarms"):
                self.db.send(f"DELETE FROM {table} WHERE stream = ?1", stream)
        # Settled commands have no index by stream, so one pass deletes those of all the streams marked -1.
        # `IS TRUE` keeps PostgreSQL from turning it into a join with a pass for each.
        self.db.send("DELETE FROM inbox WHERE (stream IN (SELECT id FROM streams WHERE seq < 0)) IS TRUE")
        self.db.send("UPDATE streams SET seq = 0 WHERE seq < 0")
        unused = "SELECT name FROM blobs EXCEPT SELECT name FROM blob_users"
        self.db.send(f"DELETE FROM blobs WHERE name IN ({unused})")

    def redact(self, stream: str, event: StoredEvent) -> None:
        """Replaces the body of the stored event that has `event`'s sequence number."""
        change = "UPDATE events SET body = ?1, digest = ?2 WHERE stream = ?3 AND seq = ?4"
        self.db.send(change, self.compressor.compress(event.body), digest(stream, event), stream, event.seq)

    def scrub(self) -> None:
        """Removes erased and redacted data from the database's files."""
        self.db.scrub()

    def renew(self, engine: str, seconds: float) -> bool:
        """Extends the engine's one lease, which covers all its streams. False means it was new or expired.

        An engine whose lease expired keeps the streams that no other has claimed. Leases only stop engines
        from competing for a stream. It is the epoch that makes a wrong lease harmless.
        """
        lease = "UPDATE engines SET expires = clock() + ?2 WHERE id = ?1 AND expires > clock()"
        if self.db.run(lease, engine, seconds):
            return True
        self.db.send(
            "DELETE FROM engines WHERE id = ?1 OR expires < clock() - ?2", engine, _ENGINE_RETENTION_SECONDS
        )
        self.db.send("INSERT INTO engines VALUES (?1, clock() + ?2)", engine, seconds)
        return False

    def claim(self, engine: str, streams: Collection[str]) -> list[str]:
        """Claims the streams that no live engine holds, and fences them. Returns those it now holds.

        An engine without a lease gets none.
        """
        if not self.db.value("SELECT 1 FROM engines WHERE id = ?1 AND expires > clock()", engine):
            return []
        self.db.lock("streams", streams)
        standing = """SELECT engine, expires > clock() FROM streams LEFT JOIN leases ON stream = streams.id
            LEFT JOIN engines ON engines.id = engine WHERE streams.id = ?1"""
        take = "INSERT INTO leases VALUES (?1, ?2) ON CONFLICT (stream) DO UPDATE SET engine = ?2"
        won = []
        for stream in streams:
            for holding, alive in self.db.rows(standing, stream):
                if holding != engine and not alive:
                    self.db.send(take, stream, engine)
                    self.db.send("UPDATE streams SET epoch = epoch + 1 WHERE id = ?1", stream)
                if holding == engine or not alive:
                    won.append(stream)
        return won

    def release(self, engine: str, streams: Collection[str]) -> None:
        self.db.lock("streams", streams)
        for stream in streams:
            self.db.send("DELETE FROM leases WHERE stream = ?1 AND engine = ?2", stream, engine)

    def resign(self, engine: str) -> None:
        """Ends the engine's lease now, as if it had expired."""
        self.db.send("DELETE FROM engines WHERE id = ?1", engine)

    def signal(self, signal: Signal) -> None:
        """Notifies the other writers, if the transaction commits."""
        self.db.signal(signal)

    def signals(self) -> AsyncIterator[Signal]:
        """Yields the other writers' signals, reconnecting as needed. With SQLite it ends at once."""
        return self.db.signals()
