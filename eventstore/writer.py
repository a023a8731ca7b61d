"""What any store can be told."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from eventstore.reader import Reader
from eventstore.records import Activation, Amount, Commit, Envelope, ListingRow, Queued, Refusal, Stored


class Writer(Reader, Protocol):
    """Each write but `scrub` runs inside `transaction`, which may group many of them under one sync."""

    def transaction(self) -> AbstractContextManager[None]:
        """On disk when it ends. Inside another transaction, it can fail without undoing its neighbours."""

    def in_transaction(self) -> bool:
        """False too after a failure so grave that the database undid the outer transaction as well."""

    def enqueue(self, envelopes: Iterable[Envelope], sender: str | None = None) -> list[str]:
        """Returns the streams that got a command they did not have."""

    def activate(self, stream: str, known: bytes | None = None) -> Activation:
        """Takes the stream over from any earlier writer. `known` is the digest of the caller's last event."""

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

    def erase(self, streams: Iterable[str]) -> None:
        """Deletes all that the streams own, and fences them. Their bytes stay in the files until `scrub`."""

    def redact(self, stream: str, event: Stored) -> None:
        """Gives the event with this number the body of `event`."""

    def scrub(self) -> None:
        """Removes from the database's files what was erased or redacted."""
