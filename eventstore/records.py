"""What goes into the store and what comes out. Bodies are opaque msgpack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Stored(NamedTuple):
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


class Queued(NamedTuple):
    position: int
    envelope: Envelope


class ListingRow(NamedTuple):
    """A stream's line in the listing. It is derived from the events and can be rebuilt."""

    parent: str | None
    title: str
    attention: bool
    """The stream waits for a person."""
    body: bytes


class Amount(NamedTuple):
    """Spending, or a cap on it. A cost of None is unknown in spending; None in a cap is no limit."""

    cost: float | None = None
    tokens: int | None = None
    seconds: float | None = None


class Charge(NamedTuple):
    pots: Sequence[str]
    amount: Amount
    hold: int | None = None
    """The reservation that this charge replaces."""


@dataclass(slots=True)
class Commit:
    """Everything that one step of a stream changes. It lands whole or not at all."""

    stream: str
    epoch: int
    expected: int
    """The sequence number of the stream's last event, as the writer knows it."""
    seen: int = 0
    """The last inbox position that the writer has read."""
    events: list[Stored] = field(default_factory=list)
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
    """The writer has nothing more to do, unless letters have come since `seen`."""


class Activation(NamedTuple):
    epoch: int
    events: Sequence[Stored]
    resumed: bool
    """The writer's copy of the stream is current, so `events` is empty."""
    sources: Mapping[str, Sequence[Stored]]
    inbox: Sequence[Queued]
