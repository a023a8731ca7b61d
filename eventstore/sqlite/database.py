"""`Sqlite` is the event store's connection to a SQLite file. It needs only the standard library."""

import errno
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from eventstore.dialect import Database
from eventstore.errors import Damaged, DiskFull, StoreError, TooNew

FORMAT = 2


class Sqlite(Database):
    def __init__(self, path: Path, mode: str = "rw", timeout: float = 5) -> None:
        self.path, self.name, self.folder = path, str(path), path.parent
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        try:
            self.connection = sqlite3.connect(
                uri, uri=True, isolation_level=None, check_same_thread=False, timeout=timeout
            )
        except sqlite3.Error as error:
            raise store_error(error, path) from None

    @classmethod
    def for_reading(cls, path: Path) -> Self | None:
        """Returns None if the tables do not exist yet."""
        if not path.exists():
            return None
        db = cls(path, "ro")
        try:
            db.connection.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
                # Even a reader creates an index file for the write-ahead log, and this folder is read-only.
                db.close()
                logged = path.with_name(f"{path.name}-wal").exists()
                db = cls(path, "ro&vfs=unix-none" if logged else "ro&immutable=1")
                db.run("PRAGMA locking_mode = EXCLUSIVE")  # This keeps that index in memory.
        return db if db.format() else None

    def close(self) -> None:
        self.connection.close()

    def run(self, statement: str, *parameters: object) -> int:
        try:
            return self.connection.execute(statement, parameters).rowcount
        except sqlite3.Error as error:
            raise store_error(error, self.path) from None

    def rows(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self.connection.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise store_error(error, self.path) from None

    def each(self, query: str, *parameters: object) -> Iterator[Any]:
        try:
            # `yield from` would close the cursor, which fails once the connection is closed.
            for row in self.connection.execute(query, parameters):  # noqa: UP028
                yield row
        except sqlite3.Error as error:
            raise store_error(error, self.path) from None

    def in_transaction(self) -> bool:
        return self.connection.in_transaction

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.run("SAVEPOINT snapshot")
        try:
            yield
        finally:
            if self.in_transaction():  # An I/O error ends it.
                self.run("RELEASE snapshot")

    def has_table(self, name: str) -> bool:
        return bool(self.value("SELECT 1 FROM sqlite_master WHERE name = ?1", name))

    def revision(self) -> object:
        return self.value("PRAGMA data_version")

    def check(self) -> int:
        if (fault := self.value("PRAGMA quick_check(1)")) != "ok":
            raise Damaged(f"{self.path} is damaged ({fault.splitlines()[-1]}).", "Restore a backup.")
        return self.path.stat().st_size

    def format(self) -> int:
        """Returns the file's format number, or 0 if the tables do not exist yet."""
        found: int = self.value("PRAGMA user_version")
        if found > FORMAT:
            raise TooNew(
                f"{self.path} has format {found}, and this release reads up to {FORMAT}.", "Upgrade Segue."
            )
        return found


def store_error(error: sqlite3.Error | OSError, path: Path) -> StoreError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return Damaged(f"{path} cannot be read ({error}).", "Restore it from a backup.")
    of_files = isinstance(error, OSError) or name.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN"))
    if name == "SQLITE_FULL" or (of_files and _is_full(path.parent)):
        return DiskFull(f"The disk that holds {path} is full.", "Make room, then try again.")
    if name.startswith("SQLITE_IOERR"):
        return StoreError(f"{path} cannot be used ({error}, {name}).", "Check the disk and the system's log.")
    remedy = "Check that you can write beside it." if of_files or name.startswith("SQLITE_READONLY") else ""
    return StoreError(f"{path} cannot be used ({error}).", remedy)


def _is_full(folder: Path) -> bool:
    """Tries a write, because SQLite reports a full quota and a failing disk with the same code."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(2**16))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
