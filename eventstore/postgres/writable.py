"""`WritablePostgres` writes to a PostgreSQL store, with row locks and notifications for other writers.

It also finds out whether a commit took effect when the connection was lost during it.
"""

import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager

from eventstore.dialect import WritableDatabase
from eventstore.errors import InDoubt, StoreError, Unavailable
from eventstore.location import Server
from eventstore.postgres import schema, signals
from eventstore.postgres.connection import Statement
from eventstore.postgres.database import Postgres
from eventstore.records import Signal

_IDLE_TIMEOUT = "5s"
"""The server disconnects a writer that idles this long in a transaction, which frees its locks."""
_READER_TIMEOUT = 5
_RETENTION_SECONDS = 30 * 86_400
_MARK = "INSERT INTO writers VALUES (?1, ?2, clock()) ON CONFLICT (id) DO UPDATE SET at = excluded.at"
_PURGED = "events, inbox, blobs, cards, terms, streams"


class WritablePostgres(Postgres, WritableDatabase):
    def __init__(self, server: Server, timeout: float = 0) -> None:
        super().__init__(server, timeout)
        self._transaction = 0
        self._doubted = False
        self._landed: set[int] = set()
        try:
            if not schema.is_current(self):
                with self.without_timeout():
                    self.start("ISOLATION LEVEL READ COMMITTED")
                    schema.migrate(self)
                    Postgres.commit(self)
            signals.create_tables(self)
            self.run("DELETE FROM writers WHERE at < clock() - ?1", _RETENTION_SECONDS)
        except BaseException:
            self.close()
            raise
        self.timeout = 0  # From now on the caller retries, because it can wait without blocking.

    def settings(self, pooled: bool) -> list[str]:
        return [
            f"'idle_in_transaction_session_timeout', '{_IDLE_TIMEOUT}'",
            "'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on')",
        ]

    def setup_statements(self) -> list[Statement]:
        """Ends this writer's last connection, since the server may not have noticed that it is dead.

        Behind a pooler that session could be another application's by now, so the idle timeout must do.
        """
        earlier = "FROM pg_stat_activity WHERE application_name = ?1 AND pid <> pg_backend_pid()"
        return [(f"SELECT pg_terminate_backend(pid) {earlier}", (self.id,))]

    def begin(self) -> None:
        self._resolve_doubt()
        self._transaction += 1
        self.start("ISOLATION LEVEL READ COMMITTED")
        self.send(f"{_MARK}, transaction = ?2", self.id, self._transaction)

    def commit(self) -> None:
        if not self._begun:
            # This writer's row must be locked before COMMIT is sent, or `landed` could overtake both.
            self._exchange()
        try:
            super().commit()
        except Unavailable as error:
            self._doubted = True
            raise InDoubt(f"{error.reason} The last change may have been made.", self._transaction) from None

    def landed(self, transaction: int) -> bool:
        self._resolve_doubt()
        return transaction in self._landed

    def _resolve_doubt(self) -> None:
        """Uses a write, so that it waits until the doubtful transaction has ended and been replicated."""
        if self._doubted:
            self._landed.add(self.value(f"{_MARK} RETURNING transaction", self.id, 0))
            self._doubted = False

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.send("SAVEPOINT step")
        start, exchanges = len(self._queued) - 1, self.exchanges
        try:
            yield
            # A queued statement may fail, so it must run while the savepoint can still undo it.
            (self.run if self._queued else self.send)("RELEASE step")
        except Unavailable:
            raise  # The whole transaction is to be tried again.
        except BaseException:
            if exchanges == self.exchanges:
                del self._queued[start:]
            else:
                self._queued = [("ROLLBACK TO step", ())]
                self.run("RELEASE step")
            raise

    def lock(self, table: str, ids: Collection[str]) -> None:
        if ids:
            named = f"SELECT 1 FROM {table} WHERE id = ANY (string_to_array(?1, chr(31)))"
            self.send(f"{named} ORDER BY id FOR NO KEY UPDATE", "\x1f".join(ids))

    def lock_all(self) -> None:
        self.send("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        self.run("LOCK TABLE streams IN EXCLUSIVE MODE")

    def create_listing(self) -> None:
        schema.create_listing(self)

    def reset_sequences(self) -> None:
        for table, column in (("events", "position"), ("inbox", "position"), ("cards", "rowid")):
            self.run(
                f"SELECT setval(pg_get_serial_sequence('{table}', '{column}'), max({column})) FROM {table}"
            )

    def scrub(self) -> None:
        """Waits for older snapshots to end, since a rewrite keeps the deleted rows that they see."""
        older = """SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
            AND pid <> pg_backend_pid() AND backend_type = 'client backend'
            AND greatest(age(backend_xmin), age(backend_xid)) > age(?1::text::xid8::xid) LIMIT 1"""
        now = self.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
        deadline = time.monotonic() + _READER_TIMEOUT
        while self.value(older, now):
            if time.monotonic() > deadline:
                raise StoreError(f"Another program is still reading an earlier state of {self.name}.")
            time.sleep(0.05)
        with self.without_timeout():
            # It rewrites a table as VACUUM FULL does, but in a transaction, where the lock timeout applies.
            for table in _PURGED.split(", "):
                self.run(f"CLUSTER {table} USING {table}_pkey")
            self.run("TRUNCATE signals")

    def signal(self, signal: Signal) -> None:
        signals.send(self, signal)

    def signals(self) -> AsyncIterator[Signal]:
        return signals.receive(self)
