"""What the SQL in `sql/` needs of a database. Parameters are `?1`, `?2`, and `clock()` gives seconds."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

from eventstore.records import Signal


class Database(ABC):
    """A connection whose failures are the store's own errors. What shares a name with `Reader` is that."""

    SCHEMA: ClassVar[str]
    TEMPORARY: ClassVar[str]
    """The schema of tables that only this connection sees. They hide those of the same name."""
    name: str
    """For messages."""
    folder: Path
    """Where this machine keeps what it derives from the store."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def run(self, statement: str, *parameters: object) -> int:
        """Returns the number of rows changed."""

    def send(self, statement: str, *parameters: object) -> None:
        """Inside a transaction, it may travel with the next statement, and fail with that."""
        self.run(statement, *parameters)

    @abstractmethod
    def rows(self, query: str, *parameters: object) -> list[Any]: ...

    def each(self, query: str, *parameters: object) -> Iterator[Any]:
        """Where the database can, it reads only as many rows as are taken."""
        return iter(self.rows(query, *parameters))

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def value(self, query: str, *parameters: object) -> Any:
        return next(iter(self.column(query, *parameters)), None)

    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]: ...

    def scratch(self) -> AbstractContextManager[None]:
        """Inside, even a reader may change its temporary tables."""
        return nullcontext()

    def patiently(self) -> AbstractContextManager[None]:
        """Inside, a statement may take any time."""
        return nullcontext()

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def revision(self) -> object: ...

    def settled(self) -> int:
        """A position of the log at or below which no event is still to become visible."""
        return int(self.value("SELECT max(position) FROM events") or 0)

    @abstractmethod
    def check(self) -> int: ...


class Writable(Database):
    """Its tables are of this release. What shares a name with `Writer` is that.

    The methods that do nothing are for a database with several writers.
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
        """A failure inside undoes only what was done inside."""

    @abstractmethod
    def create_listing(self) -> None:
        """The listing is derived, so it is made whenever it is missing rather than by a migration."""

    @abstractmethod
    def scrub(self) -> None: ...

    def renumber(self) -> None:
        """Rows came with their own positions, and new ones are to follow them."""

    def landed(self, transaction: int) -> bool:
        raise AssertionError("This database is never in doubt.")

    def lock(self, table: str, ids: Collection[str]) -> None: ...

    def lock_all(self) -> None: ...

    def signal(self, signal: Signal) -> None: ...

    async def signals(self) -> AsyncIterator[Signal]:
        for signal in list[Signal]():
            yield signal
