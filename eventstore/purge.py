"""The one exception to "nothing is ever deleted"."""

import sqlite3
from collections.abc import Iterable

from eventstore import ledger
from eventstore.codec import digest
from eventstore.errors import StoreError
from eventstore.records import Stored
from eventstore.writer import Writer

_READERS_MILLISECONDS = 5000


def erase(writer: Writer, streams: Iterable[str]) -> None:
    """Inside a transaction, deletes all that the streams own. Their bytes stay in the files until `scrub`."""
    execute = writer.connection.execute
    for stream in streams:
        # The row stays, with no events, so that its epoch goes on fencing any writer that remembers them.
        execute(
            """UPDATE streams SET seq = 0, epoch = epoch + 1, due = 0, parked = NULL, sender = NULL
            WHERE id = ?""",
            (stream,),
        )
        ledger.forfeit(writer, stream)
        for table in ("events", "inbox", "cards", "sources", "blob_users"):
            execute(f"DELETE FROM {table} WHERE stream = ?", (stream,))
    execute("DELETE FROM blobs WHERE name NOT IN (SELECT name FROM blob_users)")


def redact(writer: Writer, stream: str, event: Stored) -> None:
    """Puts `event` in the place of the one with its number."""
    writer.connection.execute(
        "UPDATE events SET body = ?, digest = ? WHERE stream = ? AND seq = ?",
        (event.body, digest(stream, event), stream, event.seq),
    )


def scrub(writer: Writer) -> None:
    """Writes the file anew and empties the write-ahead log.

    SQLite's `secure_delete` would not do: rows that were changed or moved earlier have left copies behind.
    """
    execute = writer.connection.execute
    patience = execute("PRAGMA busy_timeout").fetchone()[0]
    try:
        execute("VACUUM")
        execute(f"PRAGMA busy_timeout = {_READERS_MILLISECONDS}")
        held_up = execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError as error:
        raise StoreError(f"{writer.path} could not be written anew ({error}).") from None
    finally:
        execute(f"PRAGMA busy_timeout = {patience}")
    if held_up:
        raise StoreError(f"Another program is still reading an earlier state of {writer.path}.")
