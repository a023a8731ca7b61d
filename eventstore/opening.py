"""These functions open an event store for reading or writing, with the back end that its location needs."""

from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec

from eventstore import copying
from eventstore.dialect import Database, WritableDatabase
from eventstore.errors import StoreError
from eventstore.location import Location, Server
from eventstore.reader import Reader
from eventstore.records import CopyReport
from eventstore.sqlite.database import Sqlite
from eventstore.writer import Writer


def open_reader(location: Location, timeout: float = 30) -> Reader | None:
    """Opens the store read-only. Returns None if nothing is stored yet.

    If the connection is lost later, a read waits up to `timeout` seconds to reconnect.
    """
    db = _readable(location, timeout)
    return Reader(copying.require_complete(db)) if db else None


def open_writer(location: Location, timeout: float = 0) -> Writer:
    """Creates or migrates the store. Waits up to `timeout` seconds for its lock or its server."""
    return Writer(copying.require_complete(_writable(location, timeout)))


def copy_store(source: Location, target: Location, progress: Callable[[str, int], None]) -> CopyReport:
    """Copies into an empty store, or resumes a copy. `progress` gets a table's name and a row count."""
    if (readable := _readable(source, 0)) is None:
        raise StoreError(f"Nothing is stored in {source}.")
    with closing(copying.require_complete(readable)), closing(_writable(target, 0)) as writable:
        return copying.copy(readable, writable, progress)


def _readable(location: Location, timeout: float) -> Database | None:
    if not isinstance(location, Server):
        return Sqlite.for_reading(location)
    _require_driver()
    from eventstore.postgres.database import Postgres

    return Postgres.for_reading(location, timeout)


def _writable(location: Location, timeout: float) -> WritableDatabase:
    """Imports the back end late, because its libraries would slow down commands that only read."""
    if not isinstance(location, Server):
        from eventstore.sqlite.writable import WritableSqlite

        return WritableSqlite(location, timeout)
    _require_driver()
    from eventstore.postgres.writable import WritablePostgres

    return WritablePostgres(location, timeout)


def _require_driver() -> None:
    if not find_spec("psycopg"):
        raise StoreError("PostgreSQL needs psycopg.", "In Segue's checkout, run `pip install '.[postgres]'`.")
