"""`Writer` on SQLite, where its methods are described. A file lock keeps it the only one."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from eventstore.codec import digest
from eventstore.errors import Stale, StoreError
from eventstore.records import Activation, Amount, Commit, Envelope, ListingRow, Queued, Refusal, Stored
from eventstore.sqlite import budgets as accounts
from eventstore.sqlite.database import Database, translated
from eventstore.sqlite.reader import SqliteReader
from eventstore.sqlite.schema import create_listing, prepare

_BUSY_SECONDS = 30
_READERS_SECONDS = 5


class SqliteWriter(SqliteReader):
    def __init__(self, path: Path, patience: float = 0) -> None:
        self._lock = FileLock(path.with_suffix(".lock"), mode=0o600, thread_local=False)
        try:
            self._lock.acquire(timeout=patience)
            path.touch(mode=0o600)  # SQLite gives the write-ahead log the same mode.
            super().__init__(Database(path, timeout=_BUSY_SECONDS))
            prepare(self.db)
        except Timeout:
            raise StoreError(f"Another process is writing to {path}.", "Stop it first.") from None
        except (sqlite3.Error, OSError) as error:
            raise translated(error, path) from None

    def close(self) -> None:
        try:
            with closing(self.db):
                self._empty_log(1)
        finally:
            self._lock.release()

    def _empty_log(self, seconds: int) -> bool:
        """False if a reader still needs the write-ahead log after so long."""
        self.db.run(f"PRAGMA busy_timeout = {seconds * 1000}")
        try:
            return not self.db.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.db.run(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def in_transaction(self) -> bool:
        return self.db.connection.in_transaction

    @contextmanager
    def transaction(self) -> Iterator[None]:
        nested, run = self.in_transaction(), self.db.run
        run("SAVEPOINT step" if nested else "BEGIN IMMEDIATE")
        try:
            yield
            run("RELEASE step" if nested else "COMMIT")
        except BaseException:
            if self.in_transaction():
                run("ROLLBACK TO step" if nested else "ROLLBACK")
                if nested:
                    run("RELEASE step")
            raise

    def enqueue(self, envelopes: Iterable[Envelope], sender: str | None = None) -> list[str]:
        add = "INSERT OR IGNORE INTO inbox (id, stream, type, version, body) VALUES (?, ?, ?, ?, ?)"
        wake = """INSERT INTO streams (id, due, sender) VALUES (?, 1, ?)
            ON CONFLICT DO UPDATE SET due = 1, parked = NULL"""
        woken = [envelope.stream for envelope in envelopes if self.db.run(add, *envelope)]
        for stream in woken:
            self.db.run(wake, stream, sender)
        return woken

    def activate(self, stream: str, known: bytes | None = None) -> Activation:
        take = """INSERT INTO streams (id, epoch) VALUES (?, 1)
            ON CONFLICT DO UPDATE SET epoch = epoch + 1 RETURNING epoch, seq"""
        [(epoch, seq)] = self.db.rows(take, stream)
        if known is not None and known == self.digest(stream, seq):
            return Activation(epoch, [], True, {}, self.inbox(stream))
        sources = {source: self.events(source, upto=upto) for source, upto in self.sources(stream).items()}
        return Activation(epoch, self.events(stream), False, sources, self.inbox(stream))

    def commit(self, commit: Commit) -> tuple[list[Queued], list[str]]:
        stream, run = commit.stream, self.db.run
        move = "UPDATE streams SET seq = seq + ? WHERE id = ? AND epoch = ? AND seq = ?"
        if not run(move, len(commit.events), stream, commit.epoch, commit.expected):
            raise Stale(f"{stream} was taken over by another writer.")
        append = """INSERT INTO events (stream, digest, seq, type, version, at, body, topic)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
        for event in commit.events:
            run(append, stream, digest(stream, event), *event)
        for command, outcome in commit.settled:
            run("UPDATE inbox SET outcome = ?, body = NULL WHERE id = ?", outcome, command)
        refer = "INSERT INTO sources VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET upto = max(upto, ?3)"
        for source, upto in commit.sources:
            run(refer, stream, source, upto)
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
            run("UPDATE streams SET due = 0 WHERE id = ?", stream)
            # Every call that was made is charged by now, so these were reserved and never used.
            run("DELETE FROM holds WHERE stream = ?", stream)
        return arrived, woken

    def park(self, stream: str, reason: str) -> None:
        self.db.run("UPDATE streams SET due = 0, parked = ?, epoch = epoch + 1 WHERE id = ?", reason, stream)
        self.forfeit(stream)

    def put_blobs(self, stream: str, blobs: Mapping[str, bytes]) -> None:
        for name, data in blobs.items():
            self.db.run("INSERT OR IGNORE INTO blobs VALUES (?, ?)", name, data)
            self.db.run("INSERT OR IGNORE INTO blob_users VALUES (?, ?)", stream, name)

    def put_row(self, stream: str, listing_row: ListingRow) -> None:
        # Most commits change the body alone, and naming the other columns would rewrite their indexes.
        body = """UPDATE cards SET body = ?5
            WHERE stream = ?1 AND parent IS ?2 AND title = ?3 AND attention = ?4"""
        whole = """INSERT INTO cards VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT DO UPDATE SET parent = ?2, title = ?3, attention = ?4, body = ?5"""
        if not self.db.run(body, stream, *listing_row):
            self.db.run(whole, stream, *listing_row)

    def clear_listing(self) -> None:
        create_listing(self.db)
        self.db.run("DELETE FROM cards")

    def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> Refusal | None:
        if not self.db.value("SELECT 1 FROM streams WHERE id = ? AND epoch = ?", stream, epoch):
            raise Stale(f"{stream} was taken over by another writer.")
        return accounts.reserve(self.db, stream, number, budgets, need)

    def forfeit(self, stream: str) -> None:
        accounts.forfeit(self.db, stream)

    def erase(self, streams: Iterable[str]) -> None:
        # The row stays, with no events, so that its epoch goes on fencing any writer that remembers them.
        reset = "UPDATE streams SET seq = 0, epoch = epoch + 1, due = 0, parked = NULL, sender = NULL"
        for stream in streams:
            self.db.run(f"{reset} WHERE id = ?", stream)
            self.forfeit(stream)
            for table in ("events", "inbox", "cards", "sources", "blob_users"):
                self.db.run(f"DELETE FROM {table} WHERE stream = ?", stream)
        self.db.run("DELETE FROM blobs WHERE name NOT IN (SELECT name FROM blob_users)")

    def redact(self, stream: str, event: Stored) -> None:
        change = "UPDATE events SET body = ?, digest = ? WHERE stream = ? AND seq = ?"
        self.db.run(change, event.body, digest(stream, event), stream, event.seq)

    def scrub(self) -> None:
        # `secure_delete` would not do: rows that were changed or moved earlier have left copies behind.
        self.db.run("VACUUM")
        if not self._empty_log(_READERS_SECONDS):
            raise StoreError(f"Another program is still reading an earlier state of {self.db.path}.")
