"""The one place that chooses a database for a location."""

from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec

from eventstore.dialect import Database, Writable
from eventstore.errors import StoreError
from eventstore.location import Location, Server
from eventstore.reader import Reader
from eventstore.records import Copied
from eventstore.sql import copying
from eventstore.sql.reader import SqlReader
from eventstore.sql.writer import SqlWriter
from eventstore.sqlite.database import Sqlite
from eventstore.writer import Writer


def open_reader(location: Location, patience: float = 30) -> Reader | None:
    """A read-only view of the store, or None if nothing was stored yet.

    If its server is lost later, a read waits up to `patience` seconds for one to answer again.
    """
    db = _readable(location, patience)
    return SqlReader(copying.whole(db)) if db else None


def open_writer(location: Location, patience: float = 0) -> Writer:
    """Makes or migrates the store. Waits up to `patience` seconds for it to be free, or to answer."""
    return SqlWriter(copying.whole(_writable(location, patience)))


def copy_store(source: Location, target: Location, progress: Callable[[str, int], None]) -> Copied:
    """Into an empty store, or on into one that it left half filled. `progress` hears of rows by table."""
    if (readable := _readable(source, 0)) is None:
        raise StoreError(f"Nothing is stored in {source}.")
    with closing(copying.whole(readable)), closing(_writable(target, 0)) as writable:
        return copying.move(readable, writable, progress)


def _readable(location: Location, patience: float) -> Database | None:
    if not isinstance(location, Server):
        return Sqlite.for_reading(location)
    _require_driver()
    from eventstore.postgres.database import Postgres

    return Postgres.for_reading(location, patience)


def _writable(location: Location, patience: float) -> Writable:
    """Each one's libraries would slow every listing."""
    if not isinstance(location, Server):
        from eventstore.sqlite.writable import WritableSqlite

        return WritableSqlite(location, patience)
    _require_driver()
    from eventstore.postgres.writable import WritablePostgres

    return WritablePostgres(location, patience)


def _require_driver() -> None:
    if not find_spec("psycopg"):
        raise StoreError("PostgreSQL needs psycopg.", "In Segue's checkout, run `pip install '.[postgres]'`.")
