"""The only writer. Each method runs inside `transaction`, which may group many of them under one sync."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlite_utils import Database

from eventstore import ledger
from eventstore.codec import digest
from eventstore.errors import DiskFull, Stale, StoreError, means_no_room
from eventstore.reader import Reader, check_format
from eventstore.records import Activation, Amount, Commit, Envelope, ListingRow, Queued
from eventstore.schema import create_listing, migrations


class Writer(Reader):
    def __init__(self, path: Path, patience: float = 0) -> None:
        """Waits up to `patience` seconds for an earlier writer to end."""
        self.path = path
        self._lock = FileLock(path.with_suffix(".lock"), mode=0o600, thread_local=False)
        try:
            self._lock.acquire(timeout=patience)
        except Timeout:
            raise StoreError(f"Another process is writing to {path}. Stop it first.") from None
        path.touch(mode=0o600)  # SQLite gives the write-ahead log the same mode.
        super().__init__(sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=30))
        check_format(self.connection, path)
        self.db = Database(self.connection)
        self.db.enable_wal()
        self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute("PRAGMA journal_size_limit = 16777216")
        migrations.apply(self.db)
        create_listing(self.db)

    def close(self) -> None:
        self.connection.execute("PRAGMA busy_timeout = 1000")
        self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.connection.close()
        self._lock.release()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On disk when it ends. Inside another transaction, it can fail without undoing its neighbours."""
        nested = self.connection.in_transaction
        execute = self.connection.execute
        try:
            execute("SAVEPOINT step" if nested else "BEGIN IMMEDIATE")
            yield
            execute("RELEASE step" if nested else "COMMIT")
        except BaseException as error:
            if self.connection.in_transaction:
                execute("ROLLBACK TO step" if nested else "ROLLBACK")
                if nested:
                    execute("RELEASE step")
            if means_no_room(error):
                raise DiskFull(
                    f"The disk that holds {self.path} is full. Work goes on by itself when there is room."
                ) from None
            raise

    def enqueue(self, envelopes: Iterable[Envelope], sender: str | None = None) -> list[str]:
        """Returns the streams that got a letter they did not have."""
        woken = []
        for envelope in envelopes:
            added = self.connection.execute(
                "INSERT OR IGNORE INTO inbox (id, stream, type, version, body) VALUES (?, ?, ?, ?, ?)",
                envelope,
            )
            if added.rowcount:
                self.connection.execute(
                    """INSERT INTO streams (id, due, sender) VALUES (?, 1, ?)
                    ON CONFLICT DO UPDATE SET due = 1, parked = NULL""",
                    (envelope.stream, sender),
                )
                woken.append(envelope.stream)
        return woken

    def put_blobs(self, stream: str, blobs: Mapping[str, bytes]) -> None:
        for name, data in blobs.items():
            self.connection.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, data))
            self.connection.execute("INSERT OR IGNORE INTO blob_users VALUES (?, ?)", (stream, name))

    def put_row(self, stream: str, listing_row: ListingRow) -> None:
        # Most commits change the body alone, and naming the other columns would rewrite their indexes.
        same = self.connection.execute(
            "UPDATE cards SET body = ?5 WHERE stream = ?1 AND parent IS ?2 AND title = ?3 AND attention = ?4",
            (stream, *listing_row),
        )
        if not same.rowcount:
            self.connection.execute(
                """INSERT INTO cards VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT DO UPDATE SET parent = ?2, title = ?3, attention = ?4, body = ?5""",
                (stream, *listing_row),
            )

    def activate(self, stream: str, known: bytes | None = None) -> Activation:
        """Takes the stream over from any earlier writer. `known` is the digest of the caller's last event."""
        [(epoch, seq)] = self.connection.execute(
            "INSERT INTO streams (id, epoch) VALUES (?, 1) "
            "ON CONFLICT DO UPDATE SET epoch = epoch + 1 RETURNING epoch, seq",
            (stream,),
        ).fetchall()
        if known is not None and known == self.digest(stream, seq):
            return Activation(epoch, [], True, {}, self.inbox(stream))
        sources = {source: self.events(source, upto=upto) for source, upto in self.sources(stream).items()}
        return Activation(epoch, self.events(stream), False, sources, self.inbox(stream))

    def commit(self, commit: Commit) -> tuple[list[Queued], list[str]]:
        """Returns the stream's new letters, and the streams that this commit sent letters to."""
        stream, execute = commit.stream, self.connection.execute
        moved = execute(
            "UPDATE streams SET seq = seq + ? WHERE id = ? AND epoch = ? AND seq = ?",
            (len(commit.events), stream, commit.epoch, commit.expected),
        )
        if not moved.rowcount:
            raise Stale(f"{stream} was taken over by another writer.")
        self.connection.executemany(
            """INSERT INTO events (stream, digest, seq, type, version, at, body, topic)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
            [(stream, digest(stream, event), *event) for event in commit.events],
        )
        for command, outcome in commit.settled:
            execute("UPDATE inbox SET outcome = ?, body = NULL WHERE id = ?", (outcome, command))
        for source, upto in commit.sources:
            execute(
                "INSERT INTO sources VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET upto = max(upto, ?3)",
                (stream, source, upto),
            )
        self.put_blobs(stream, commit.blobs)
        for name, caps in commit.caps.items():
            ledger.set_caps(self, name, caps)
        for charge in commit.charges:
            ledger.charge(self, stream, charge)
        if commit.listing_row:
            self.put_row(stream, commit.listing_row)
        woken = self.enqueue(commit.envelopes, stream)
        arrived = self.inbox(stream, commit.seen)
        if commit.release and not arrived:
            execute("UPDATE streams SET due = 0 WHERE id = ?", (stream,))
            # Every call that was made is charged by now, so these were reserved and never used.
            execute("DELETE FROM holds WHERE stream = ?", (stream,))
        return arrived, woken

    def reserve(
        self, stream: str, epoch: int, number: int, pots: Mapping[str, Amount], need: Amount
    ) -> ledger.Refusal | None:
        current = self.connection.execute("SELECT 1 FROM streams WHERE id = ? AND epoch = ?", (stream, epoch))
        if not current.fetchone():
            raise Stale(f"{stream} was taken over by another writer.")
        return ledger.reserve(self, stream, number, pots, need)

    def park(self, stream: str, reason: str) -> None:
        """Sets a stream aside until its next letter."""
        self.connection.execute(
            "UPDATE streams SET due = 0, parked = ?, epoch = epoch + 1 WHERE id = ?", (reason, stream)
        )
        ledger.forfeit(self, stream)
