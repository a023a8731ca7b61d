"""These are the records that the event store takes and returns. It treats their bodies as opaque bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class StoredEvent(NamedTuple):
    """An event in a stream. Sequence numbers start at 1 and have no gaps."""

    seq: int
    type: str
    version: int
    at: float
    body: bytes
    topic: str | None = None
    """A name under which events of several streams can be read together."""


class Envelope(NamedTuple):
    """A command for a stream. Its sender chooses the id, so sending it again changes nothing."""

    id: str
    stream: str
    type: str
    version: int
    body: bytes


class InboxEntry(NamedTuple):
    """A command that waits in an inbox."""

    position: int
    envelope: Envelope


class Head(NamedTuple):
    """A stream's current position and status. `due` means that it has work to do."""

    seq: int
    due: bool
    parked: str | None
    """Why the stream was suspended. Its next command resumes it."""
    sender: str | None
    epoch: int


Terms = Mapping[str, float | None]
"""What a listing row is found by, each with its rank. None ranks it by when its stream began."""


class Cursor(NamedTuple):
    """A position among ranked listing rows."""

    rank: float
    stream: str = ""


FIRST = Cursor(2.0**62)


class ListingRow(NamedTuple):
    """A stream's line in the listing. It is derived from the events and can be rebuilt."""

    parent: str | None
    title: str
    attention: bool
    """The stream waits for a person."""
    body: bytes
    terms: Terms = {}


class ListingEntry(NamedTuple):
    """A listing row's body, with its stream's current status."""

    stream: str
    due: bool
    parked: str | None
    body: bytes


class Amount(NamedTuple):
    """Spending, or a cap on it. A cost of None is unknown in spending; None in a cap is no limit."""

    cost: float | None = None
    tokens: int | None = None
    seconds: float | None = None


class Balance(NamedTuple):
    cap: Amount
    spent: Amount


class BudgetRefusal(NamedTuple):
    """Says which budget refused a reservation, and why."""

    kind: Literal["wait", "full", "unpriced"]
    """`wait` means that only other reservations are in the way, and they may yet cost less."""
    budget: str
    limit: Literal["cost", "tokens", "seconds"]
    cap: float
    spent: float
    retry_in: float = 0
    """With `wait`, the seconds until this stream's turn to ask again."""


class Charge(NamedTuple):
    budgets: Sequence[str]
    amount: Amount
    hold: int | None = None
    """The reservation that this charge replaces."""


@dataclass(slots=True)
class Commit:
    """Everything that one step of a stream changes. It is applied atomically."""

    stream: str
    epoch: int
    expected: int
    """The sequence number of the stream's last event, as the writer knows it."""
    seen: int = 0
    """The last inbox position that the writer has read."""
    events: list[StoredEvent] = field(default_factory=list)
    settled: list[tuple[str, bytes]] = field(default_factory=list)
    """Command ids with their outcomes."""
    envelopes: list[Envelope] = field(default_factory=list)
    blobs: dict[str, bytes] = field(default_factory=dict)
    sources: list[tuple[str, int]] = field(default_factory=list)
    """Streams that the new events refer to, and up to which event."""
    charges: list[Charge] = field(default_factory=list)
    caps: dict[str, Amount] = field(default_factory=dict)
    listing_row: ListingRow | None = None
    release: bool = False
    """The writer has nothing more to do, unless commands have come since `seen`."""
    alarm: float | None = None
    """With `release`, when the stream next has work to do by itself. It replaces the earlier alarm."""


class CopyReport(NamedTuple):
    """The result of a backup or a migration."""

    streams: list[str]
    events: int
    blobs: int
    damage: str | None
    """The first damage found in the copy, and therefore in the source. The rest is still usable."""


class Activation(NamedTuple):
    """What a writer gets when it takes over a stream."""

    epoch: int
    events: Sequence[StoredEvent]
    resumed: bool
    """The writer's copy of the stream is current, so `events` is empty."""
    sources: Mapping[str, Sequence[StoredEvent]]
    inbox: Sequence[InboxEntry]


class EngineLease(NamedTuple):
    """An engine with an unexpired lease."""

    id: str
    seconds_left: float
    due: int
    """How many of the streams that it holds have work to do."""


class Signal(NamedTuple):
    """A notification from one writer to the others. It may be lost, so it is only a hint.

    The store sends the kind `listening` whenever a listener may have missed some. Callers define the other
    kinds.
    """

    kind: str
    name: str
    value: Any = None
    """Any JSON value. A signal of over 7,900 bytes is dropped."""
