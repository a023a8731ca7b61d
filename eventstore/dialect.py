"""These base classes are the interface that the SQLite and PostgreSQL back ends implement.

SQL parameters are written `?1`, `?2`, and the SQL function `clock()` returns the time in seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from eventstore.records import Signal


class Database(ABC):
    """A connection that raises only `StoreError`. See `Reader` for the methods that it shares."""

    name: str
    """How error messages refer to the database."""
    folder: Path
    """The local folder for derived files, such as the search index."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def run(self, statement: str, *parameters: object) -> int:
        """Returns the number of rows changed."""

    def send(self, statement: str, *parameters: object) -> None:
        """Runs a statement. In a transaction it may be batched with the next one, and fail only then."""
        self.run(statement, *parameters)

    @abstractmethod
    def rows(self, query: str, *parameters: object) -> list[Any]: ...

    def each(self, query: str, *parameters: object) -> Iterator[Any]:
        """Yields the rows, lazily if the database allows it."""
        return iter(self.rows(query, *parameters))

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def value(self, query: str, *parameters: object) -> Any:
        return next(iter(self.column(query, *parameters)), None)

    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]: ...

    def without_timeout(self) -> AbstractContextManager[None]:
        """Lifts the statement timeout inside the block."""
        return nullcontext()

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def revision(self) -> object: ...

    def stable_position(self) -> int:
        """Returns a log position at or below which every event is already visible."""
        return int(self.value("SELECT max(position) FROM events") or 0)

    @abstractmethod
    def check(self) -> int: ...


class WritableDatabase(Database):
    """A connection that can write, to a migrated schema. See `Writer` for the methods that it shares.

    The empty methods matter only to a database with several writers.
    """

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None:
        """Does nothing if the transaction has ended."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
            self.commit()
        except BaseException:
            self.rollback()
            raise

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[None]:
        """Undoes only the block's own changes if the block fails."""

    @abstractmethod
    def create_listing(self) -> None:
        """Creates the listing table if it is missing. It is derived, so no migration creates it."""

    @abstractmethod
    def scrub(self) -> None: ...

    def reset_sequences(self) -> None:
        """Makes new rows get higher positions than the rows that were copied in."""

    def landed(self, transaction: int) -> bool:
        raise AssertionError("This database never raises InDoubt.")

    def lock(self, table: str, ids: Collection[str]) -> None: ...

    def lock_all(self) -> None: ...

    def signal(self, signal: Signal) -> None: ...

    async def signals(self) -> AsyncIterator[Signal]:
        for signal in list[Signal]():
            yield signal
