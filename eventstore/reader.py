"""What any store can be asked. `tests/eventstore/contract/` holds each implementation to it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from eventstore.records import Balance, Copied, Engine, Envelope, Head, Listed, ListingRow, Queued, Stored

TextOf = Callable[[str, bytes], str]
"""The searchable text of an event, from its type and body."""


class Index(Protocol):
    """Narrows a search down. It is derived: without it a search is slower, and still right."""

    def behind(self) -> int:
        """About how many events are not indexed yet."""

    def catch_up(self, text_of: TextOf, stop: Callable[[], bool] = ...) -> None:
        """Indexes what is new, unless another process is at it already."""

    def candidates(
        self, words: Sequence[str], within: Mapping[str, int] | None = None
    ) -> Iterator[tuple[str, Stored]]:
        """Every event that has all the words, and maybe others, newest first, each with its stream.

        `within` names the only streams to look in, with the last event of each.
        """

    def drop(self) -> None: ...


class Reader(Protocol):
    """For one thread at a time. A `limit` of -1 is none."""

    def close(self) -> None: ...

    def snapshot(self) -> AbstractContextManager[None]:
        """Reads inside see the store as it was at one moment."""

    def revision(self) -> object:
        """A cheap value that changes when a writer elsewhere commits."""

    def head(self, stream: str) -> Head | None: ...

    def streams(self, prefix: str = "", limit: int = -1) -> list[str]:
        """Streams that have events, by name."""

    def due(self, engine: str | None = None) -> list[str]:
        """Streams that owe work. With an `engine`, only those that no other holds."""

    def parked(self) -> dict[str, str]: ...

    def events(self, stream: str, after: int = 0, upto: int | None = None) -> list[Stored]:
        """Events in order. A missing one raises `Damaged`, and is never skipped."""

    def scan(
        self, stream: str, types: Collection[str] = (), after: int = 0, upto: int | None = None
    ) -> Iterator[Stored]:
        """The events that are there, in order, whatever is missing. No `types` means all."""

    def last_of(self, stream: str, type: str) -> Stored | None: ...

    def digest(self, stream: str, seq: int) -> bytes | None: ...

    def digests(self, stream: str) -> dict[int, bytes]: ...

    def topic(self, topic: str) -> list[Stored]:
        """Its events from every stream, in the order of their commits."""

    def streams_on(self, topic: str) -> list[str]: ...

    def sources(self, stream: str) -> dict[str, int]:
        """Every stream that this one refers to, directly or not, with the last event that it needs."""

    def references(self) -> list[tuple[str, str]]:
        """Each stream with each source that it refers to directly."""

    def blob(self, name: str) -> bytes: ...

    def inbox(self, stream: str, after: int = 0) -> list[Queued]:
        """The stream's open commands, in order."""

    def open_commands(self, type: str) -> list[Envelope]:
        """Those of every stream, each stream's in order."""

    def outcome(self, command: str) -> dict[str, Any] | None: ...

    def budget(self, name: str) -> Balance | None: ...

    def has_holds(self, stream: str) -> bool: ...

    def engines(self) -> list[Engine]:
        """Those whose lease runs, by the database's clock. In a file, only its writer knows of any."""

    def holder(self, stream: str) -> str | None:
        """The one of `engines` that has claimed it."""

    def listing_row(self, stream: str) -> Listed | None: ...

    def rows_under(self, parent: str | None, limit: int = -1) -> list[Listed]:
        """The newest `limit` rows with this parent, oldest first."""

    def rows_titled(self, title: str) -> list[Listed]:
        """At most ten."""

    def rows_for_attention(self) -> list[Listed]: ...

    def parents(self) -> dict[str, str]:
        """The parent of each listed stream that has one."""

    def has_listing(self) -> bool:
        """False if the listing was dropped or emptied."""

    def unlisted(self) -> list[str]:
        """Streams with events and no row, oldest first."""

    def stand_in(self, rows: Mapping[str, ListingRow]) -> None:
        """Gives this reader alone a listing, in place of one that was lost."""

    def stand_down(self) -> bool:
        """Goes back to the store's own listing, if that has those rows by now."""

    def index(self, edition: int) -> Index:
        """An index of another `edition` holds other text, and is made again."""

    def backup(self, target: Path) -> Copied:
        """Copies one moment of the store to a new SQLite file. It never overwrites: FileExistsError."""

    def check(self) -> int:
        """The store's size in bytes. Raises `Damaged` if the database finds its own files unsound."""
