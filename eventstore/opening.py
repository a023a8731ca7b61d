"""The one place that chooses a database for a location."""

from pathlib import Path

from eventstore.reader import Reader
from eventstore.sqlite.reader import SqliteReader
from eventstore.writer import Writer


def open_reader(location: Path) -> Reader | None:
    """A read-only view of the store, or None if nothing was stored yet."""
    return SqliteReader.open(location)


def open_writer(location: Path, patience: float = 0) -> Writer:
    """Makes or migrates the store. Waits up to `patience` seconds for an earlier writer to end."""
    from eventstore.sqlite.writer import SqliteWriter  # Its libraries would slow every listing.

    return SqliteWriter(location, patience)
