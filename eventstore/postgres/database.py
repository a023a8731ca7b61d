"""`Postgres` reads the event store from PostgreSQL. It reconnects, but never inside a transaction."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from psycopg.pq.abc import PGresult

from eventstore.dialect import Database
from eventstore.errors import StoreError, Unavailable
from eventstore.location import Server
from eventstore.postgres import schema
from eventstore.postgres.connection import Pipeline, Statement, rows

RESPONSE_TIMEOUT = 8.0
"""Seconds without a response before the server counts as lost. It is longer than the lock timeout."""
_SETTLE_SECONDS = 1
_RECONNECT_SECONDS = 0.15
_SETTINGS = (
    f"'search_path', '{schema.NAME}'",
    "'lock_timeout', '6s'",
    # Every statement has an index to use. A plan made while a table was small would be kept as it grows.
    "'enable_seqscan', 'off'",
    "'enable_bitmapscan', 'off'",  # It would read all of a term's rows to return the first few.
    "'plan_cache_mode', 'force_generic_plan'",
    "'jit', 'off'",
)


class Postgres(Database):
    def __init__(self, server: Server, timeout: float) -> None:
        self.server, self.name, self.folder = server, str(server), server.folder
        self.id = f"segue {secrets.token_hex(8)}"
        self.timeout = timeout
        self._connection: Pipeline | None = None
        self._response_timeout: float | None = RESPONSE_TIMEOUT
        self._queued: list[Statement] = []
        self._refusal, self._refused_until = ("", ""), 0.0
        """The last failure to connect. It is cached briefly, because each attempt can take seconds."""
        self.exchanges = 0
        self._open = False
        """A transaction has begun here, though the server may not know it yet."""
        self._begun = False
        """The server has begun the transaction, so losing the connection ends it."""

    @classmethod
    def for_reading(cls, server: Server, timeout: float) -> Self | None:
        """Returns None if the tables do not exist yet."""
        db = cls(server, 0)
        if schema.version(db):
            db.timeout = timeout
            return db
        db.close()
        return None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def settings(self, pooled: bool) -> list[str]:
        """Returns the first two arguments of each `set_config` that this kind of connection adds."""
        return [f"'{'' if pooled else 'default_'}transaction_read_only', 'on'"]

    def setup_statements(self) -> list[Statement]:
        """Returns the statements to run on each new connection that has a session to itself."""
        return []

    def _configuration(self, pooled: bool) -> Statement:
        """Applies the settings to the session, or behind a pooler to the current transaction."""
        chosen = (f"'application_name', '{self.id}'", *_SETTINGS, *self.settings(pooled))
        return f"SELECT {', '.join(f'set_config({each}, {pooled})' for each in chosen)}", ()

    def run(self, statement: str, *parameters: object) -> int:
        return self._exchange((statement, parameters)).command_tuples or 0

    def send(self, statement: str, *parameters: object) -> None:
        self._queued.append((statement, parameters))
        if not self._open:
            self._exchange()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        return rows(self._exchange((query, parameters)))

    def _exchange(self, *last: Statement) -> PGresult:
        """Sends the queued statements. Retries on a new connection unless a transaction had begun."""
        statements, self._queued = [*self._queued, *last], []
        self.exchanges += 1
        # An existing connection may have died while idle, so it gets one retry whatever the timeout.
        deadline, free_retry = time.monotonic() + self.timeout, self._alive()
        while True:
            try:
                connection, sent = self._connected(), statements
                if connection.pooled and not self._begun:
                    # Without a BEGIN, which must come first, one exchange is one transaction.
                    at = int(self._open)
                    sent = [*statements[:at], self._configuration(pooled=True), *statements[at:]]
                return connection.exchange(sent, self._response_timeout)
            except Unavailable:
                if self._begun or self._alive() or not (free_retry or time.monotonic() < deadline):
                    raise
            finally:
                self._begun = self._begun or (self._open and self._alive())
            time.sleep(0 if free_retry else _RECONNECT_SECONDS)
            free_retry = False

    @property
    def connection(self) -> Pipeline | None:
        """The connection, unless it is known to be lost."""
        return None if self._connection is None or self._connection.closed else self._connection

    def _alive(self) -> bool:
        return self.connection is not None

    def _connected(self) -> Pipeline:
        if self._connection is None or self._connection.closed:
            if self._begun:
                raise Unavailable(f"The connection to {self.name} was lost.", "Try again.")
            if time.monotonic() < self._refused_until:
                raise Unavailable(*self._refusal)
            try:
                connection = Pipeline(self.server, RESPONSE_TIMEOUT)
            except Unavailable as error:
                self._refusal = error.reason, error.remedy
                self._refused_until = time.monotonic() + _RECONNECT_SECONDS
                raise
            if not connection.pooled:
                setup = [self._configuration(pooled=False), *self.setup_statements()]
                connection.exchange(setup, RESPONSE_TIMEOUT)
            self._connection = connection
        return self._connection

    def in_transaction(self) -> bool:
        return self._open

    def start(self, mode: str) -> None:
        self._open = True
        self.send(f"BEGIN {mode}")

    def commit(self) -> None:
        self._exchange(("COMMIT", ()))
        self._open = self._begun = False

    def rollback(self) -> None:
        self._queued = []
        try:
            if self._begun:
                with suppress(StoreError):  # A lost connection has rolled back already.
                    self._exchange(("ROLLBACK", ()))
        finally:
            self._open = self._begun = False

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self._open:
            yield
            return
        self.start("ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            self.send("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield
        finally:
            self.rollback()

    @contextmanager
    def without_timeout(self) -> Iterator[None]:
        before, self._response_timeout = self._response_timeout, None
        try:
            yield
        finally:
            self._response_timeout = before

    def has_table(self, name: str) -> bool:
        listed = "SELECT 1 FROM pg_tables WHERE schemaname = ?1 AND tablename = ?2"
        return bool(self.value(listed, schema.NAME, name))

    def revision(self) -> object:
        return self.value("SELECT pg_current_snapshot()::text")

    def stable_position(self) -> int:
        """Waits for running inserts, since a position is assigned before its commit makes it visible."""
        last = super().stable_position()
        appending = """SELECT virtualtransaction FROM pg_locks WHERE relation = 'events'::regclass
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND mode = 'RowExclusiveLock'"""
        awaited, deadline = set(self.column(appending)), time.monotonic() + _SETTLE_SECONDS
        while awaited:
            if time.monotonic() > deadline:
                return 0
            time.sleep(0.005)
            awaited &= set(self.column(appending))
        return last

    def check(self) -> int:
        sizes = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relnamespace = ?1::text::regnamespace AND relkind = 'r'"""
        return int(self.value(sizes, schema.NAME))
