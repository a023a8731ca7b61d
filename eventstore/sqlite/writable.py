"""`WritableSqlite` is the connection that writes to a SQLite store. A file lock keeps it the only one."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from eventstore.dialect import WritableDatabase
from eventstore.errors import StoreError
from eventstore.sqlite import schema
from eventstore.sqlite.database import Sqlite, store_error

_BUSY_SECONDS = 30
_READER_TIMEOUT = 5


class WritableSqlite(Sqlite, WritableDatabase):
    def __init__(self, path: Path, timeout: float = 0) -> None:
        with ExitStack() as held:
            try:
                lock = FileLock(path.with_suffix(".lock"), timeout, mode=0o600, thread_local=False)
                held.enter_context(lock)
                path.touch(mode=0o600)  # SQLite gives the write-ahead log the same mode.
                super().__init__(path, timeout=_BUSY_SECONDS)
                held.callback(self.connection.close)
                self.connection.create_function("clock", 0, time.time)
                schema.prepare(self)
            except Timeout:
                raise StoreError(f"Another process is writing to {path}.", "Stop it first.") from None
            except (sqlite3.Error, OSError) as error:
                raise store_error(error, path) from None
            self._held = held.pop_all()

    def close(self) -> None:
        with self._held:
            self._truncate_wal(1)

    def has_table(self, name: str) -> bool:
        return name in schema.TEMPORARY or super().has_table(name)

    def begin(self) -> None:
        self.run("BEGIN IMMEDIATE")

    def commit(self) -> None:
        self.run("COMMIT")

    def rollback(self) -> None:
        if self.in_transaction():
            self.run("ROLLBACK")

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT step")
        try:
            yield
            self.run("RELEASE step")
        except BaseException:
            if self.in_transaction():
                self.run("ROLLBACK TO step")
                self.run("RELEASE step")
            raise

    def create_listing(self) -> None:
        schema.create_listing(self)

    def scrub(self) -> None:
        # `secure_delete` would not do: rows that were changed or moved earlier have left copies behind.
        self.run("VACUUM")
        if not self._truncate_wal(_READER_TIMEOUT):
            raise StoreError(f"Another program is still reading an earlier state of {self.path}.")

    def _truncate_wal(self, seconds: int) -> bool:
        """Returns False if a reader still needs the write-ahead log after `seconds`."""
        self.run(f"PRAGMA busy_timeout = {seconds * 1000}")
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.run(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
