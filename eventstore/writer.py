"""What any store can be told."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from eventstore.reader import Reader
from eventstore.records import (
    Activation,
    Amount,
    Commit,
    Envelope,
    ListingRow,
    Queued,
    Refusal,
    Signal,
    Stored,
)


class Writer(Reader, Protocol):
    """Each write but `scrub` runs inside `transaction`, which may group many of them under one sync."""

    def transaction(self) -> AbstractContextManager[None]:
        """On disk when it ends. Inside another transaction, it can fail without undoing its neighbours.

        After `DiskFull` or `Unavailable` the outer one must end, and all of it can be tried again.
        """

    def landed(self, transaction: int) -> bool:
        """Whether the one that raised `InDoubt` took effect. Raises `Unavailable` until that is known."""

    def lock(self, streams: Collection[str], budgets: Collection[str], limits: Collection[str]) -> None:
        """Names at a transaction's start what it will change. It is right without, but may deadlock."""

    def lock_all(self) -> None:
        """No other writer changes a stream until this transaction ends."""

    def in_transaction(self) -> bool:
        """False too after a failure so grave that the database undid the outer transaction as well."""

    def enqueue(self, envelopes: Iterable[Envelope], sender: str | None = None) -> list[str]:
        """Returns the streams that got a command they did not have."""

    def activate(self, stream: str, known: bytes | None = None, engine: str | None = None) -> Activation:
        """Takes the stream over from any earlier writer. `known` is the digest of the caller's last event.

        Raises `Stale` if an `engine` is named that does not hold the stream.
        """

    def commit(self, commit: Commit) -> tuple[list[Queued], list[str]]:
        """Returns the stream's new commands, and the streams that this commit woke. Raises `Stale`."""

    def park(self, stream: str, reason: str) -> None:
        """Fences a stream, forfeits its holds and sets it aside until its next command."""

    def put_blobs(self, stream: str, blobs: Mapping[str, bytes]) -> None: ...

    def put_row(self, stream: str, listing_row: ListingRow) -> None: ...

    def clear_listing(self) -> None: ...

    def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> Refusal | None:
        """Holds `need` in every budget or in none. One that does not exist yet gets the caps given."""

    def forfeit(self, stream: str) -> None:
        """Charges every hold of a stream that will not settle them soon, so that others stop waiting."""

    def take_turn(self, limit: str, gap: float, earliest: float = 0) -> float:
        """Seconds until the caller's turn: no sooner than `earliest`, and `gap` before the next caller's."""

    def erase(self, streams: Iterable[str]) -> None:
        """Deletes all that the streams own, and fences them. Their bytes stay in the files until `scrub`."""

    def redact(self, stream: str, event: Stored) -> None:
        """Gives the event with this number the body of `event`."""

    def scrub(self) -> None:
        """Removes from the database's files what was erased or redacted."""

    def renew(self, engine: str, seconds: float) -> bool:
        """Extends the lease on all that the engine holds. False if it is new, or had run out.

        Then it keeps only the streams that no other has claimed meanwhile.
        """

    def claim(self, engine: str, streams: Collection[str]) -> list[str]:
        """Returns those that the engine now holds: none without a lease, and none that another holds.

        A stream that changes hands is fenced at once.
        """

    def release(self, engine: str, streams: Collection[str]) -> None:
        """Gives up those that it holds."""

    def resign(self, engine: str) -> None:
        """Ends the lease now, as if it had run out."""

    def signal(self, signal: Signal) -> None:
        """The other writers hear it if the transaction lands."""

    def signals(self) -> AsyncIterator[Signal]:
        """What the other writers signal, through any loss of the server. It ends if there can be none."""
