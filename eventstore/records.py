"""What goes into the store and what comes out. Bodies are opaque msgpack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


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


class Head(NamedTuple):
    seq: int
    due: bool
    parked: str | None
    """Why the stream was set aside. Its next command brings it back."""
    sender: str | None
    epoch: int


class ListingRow(NamedTuple):
    """A stream's line in the listing. It is derived from the events and can be rebuilt."""

    parent: str | None
    title: str
    attention: bool
    """The stream waits for a person."""
    body: bytes


class Listed(NamedTuple):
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


class Refusal(NamedTuple):
    kind: Literal["wait", "full", "unpriced"]
    """`wait`: it would fit but for other reservations, which may cost less than they hold."""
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
    """The writer has nothing more to do, unless commands have come since `seen`."""


class Copied(NamedTuple):
    streams: list[str]
    events: int
    blobs: int
    damage: str | None
    """The first thing that is wrong in the copy, and so in the store. The rest is still worth having."""


class Activation(NamedTuple):
    epoch: int
    events: Sequence[Stored]
    resumed: bool
    """The writer's copy of the stream is current, so `events` is empty."""
    sources: Mapping[str, Sequence[Stored]]
    inbox: Sequence[Queued]


class Engine(NamedTuple):
    """An engine whose lease runs."""

    id: str
    seconds_left: float
    due: int
    """How many of the streams that it holds owe work."""


class Signal(NamedTuple):
    """A hint from one writer to the others. Any may be lost: the tables are the truth.

    The store sends `listening` whenever the hearer may have missed some. Other kinds are the callers' own.
    """

    kind: str
    name: str
    value: Any = None
    """Whatever JSON can hold. A signal of over 7,900 bytes is dropped."""
