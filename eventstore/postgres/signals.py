"""These functions carry signals between the writers of one PostgreSQL store.

A writer with a session of its own uses LISTEN. Behind a pooler it cannot, so it enters itself in `listeners`
and collects its copy of each signal from `signals`. Senders serve both kinds, which may share a store.
"""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

import psycopg

from eventstore.errors import StoreError
from eventstore.postgres import schema
from eventstore.postgres.connection import BACKEND, settings
from eventstore.postgres.database import Postgres
from eventstore.records import Signal

_CHANNEL = "segue"
_MAX_PAYLOAD = 7999
_POLL_SECONDS = 0.04
_RENEW_SECONDS = 2
_EXPIRY_SECONDS = 15
_LISTENING = Signal("listening", "")


def create_tables(db: Postgres) -> None:
    """No migration creates them, because they hold nothing that lasts. Nor does the write-ahead log."""
    if not db.has_table("signals"):
        db.start("ISOLATION LEVEL READ COMMITTED")
        schema.lock(db)
        db.run("CREATE UNLOGGED TABLE IF NOT EXISTS listeners (id text PRIMARY KEY, expires float8 NOT NULL)")
        db.run("""CREATE UNLOGGED TABLE IF NOT EXISTS signals (
            listener text, position bigint GENERATED ALWAYS AS IDENTITY, payload bytea NOT NULL,
            PRIMARY KEY (listener, position)
        )""")
        db.run("ALTER TABLE signals ALTER payload SET STATISTICS 0")
        Postgres.commit(db)


def send(db: Postgres, signal: Signal) -> None:
    if len(payload := json.dumps([db.id, *signal])) <= _MAX_PAYLOAD:
        copies = "SELECT id, ?2::bytea FROM listeners WHERE id <> ?1 AND expires > clock()"
        db.send(f"INSERT INTO signals (listener, payload) {copies}", db.id, payload.encode())
        db.send("SELECT pg_notify(?1, ?2)", _CHANNEL, payload)


async def receive(db: Postgres) -> AsyncIterator[Signal]:
    """Only `db` detects a frozen server, so this starts afresh whenever that has reconnected."""
    while True:
        if connection := db.connection:
            with suppress(psycopg.Error, StoreError, TimeoutError):
                async with aclosing(_collect(db) if connection.pooled else _listen(db)) as source:
                    async for signal in source:
                        yield signal
        await asyncio.sleep(0.2)


async def _listen(db: Postgres) -> AsyncGenerator[Signal, None]:
    known = db.connection
    connection = await psycopg.AsyncConnection.connect(**settings(db.server))
    try:
        # Another of the URL's hosts may have answered, and that one may be a pooler.
        if await (await connection.execute(BACKEND)).fetchone() != (connection.info.backend_pid,):
            return
        await connection.execute(f"SET application_name = '{db.id} listening'; LISTEN {_CHANNEL}")
        yield _LISTENING
        while known is db.connection:
            async for notice in connection.notifies(timeout=1):
                if signal := _read(db, notice.payload):
                    yield signal
    finally:
        await connection.close()


async def _collect(db: Postgres) -> AsyncGenerator[Signal, None]:
    """Uses the writer's own connection, between its transactions."""
    take = "DELETE FROM signals WHERE listener = ?1 RETURNING position, payload"
    known, renewed = db.connection, 0.0
    while known is db.connection:
        if not db.in_transaction():
            if time.monotonic() > renewed + _RENEW_SECONDS:
                if not (_renew(db) and renewed):
                    yield _LISTENING
                renewed = time.monotonic()
                continue
            for _, payload in sorted(db.rows(take, db.id)):
                if signal := _read(db, payload):
                    yield signal
        await asyncio.sleep(_POLL_SECONDS)


def _renew(db: Postgres) -> bool:
    """Returns whether the writer was listed all along. Also removes what was left for those that are gone."""
    db.run("DELETE FROM listeners WHERE expires < clock()")
    db.run("DELETE FROM signals WHERE listener NOT IN (SELECT id FROM listeners)")
    if db.run("UPDATE listeners SET expires = clock() + ?2 WHERE id = ?1", db.id, _EXPIRY_SECONDS):
        return True
    db.run("INSERT INTO listeners VALUES (?1, clock() + ?2) ON CONFLICT DO NOTHING", db.id, _EXPIRY_SECONDS)
    return False


def _read(db: Postgres, payload: str | bytes) -> Signal | None:
    with suppress(ValueError, TypeError):
        sender, *fields = json.loads(payload)
        if sender != db.id:
            return Signal(*fields)
    return None
