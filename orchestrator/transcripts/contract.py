"""Defines the data that transcript readers produce and that exporters and front ends take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.model.items import Item, ReadBlob, Usage
from orchestrator.session.commands import Cut
from orchestrator.transcripts.values import Warnings


@dataclass(slots=True)
class ImportedItem:
    key: str
    """Unique in the transcript, and the same when the file is read again after it has grown."""
    item: Item
    at: float | None = None
    model: str | None = None
    usage: Usage | None = None
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    live: bool = True
    """False for what belongs in the log but not in the context, such as a rewound branch."""
    parts: Sequence[str] = ()
    """One key for each block of a reply, which may gain blocks under the same `key` as the file grows."""
    thinking: str = ""
    cost: float | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys that an importer stores, to recognise this item in a later import."""
        return (self.key, *self.parts)


Events = Iterator[ImportedItem | Cut]


@dataclass(frozen=True)
class Transcript:
    format: str
    source_id: str
    """Identifies the conversation within its format, and stays the same as the file grows."""
    title: str
    cwd: str | None
    read: Callable[[], Events]
    """Streams the conversation. Each reply is followed by its results, if the source has them."""
    warnings: Warnings = field(default_factory=Warnings)
    """Complete once `read` is exhausted."""
    children: Sequence["Transcript"] = ()
    cost: float | None = None
    """In USD, where the file gives only a total."""


@dataclass(frozen=True, slots=True)
class Marker:
    """Something that happened to the context, shown between the items."""

    kind: str
    text: str
    back_to: int | None = None
    """For a rewind of the conversation, the last event that it kept. An undo has 0."""


@dataclass(frozen=True, slots=True)
class Line:
    seq: int
    at: float
    content: Item | Marker
    live: bool = True
    """Whether the context still holds it, whole or shortened."""


@dataclass(frozen=True, slots=True)
class Fill:
    """The size of the context at one request."""

    request: int
    tokens: int
    cached: int
    window: int | None
    after: str = ""
    """What shrank the context since the previous request: `compaction`, `trim` or `rewind`."""


def thinned(fills: Sequence[Fill], most: int) -> list[Fill]:
    """Samples about `most` points evenly, plus those on both sides of each shrinking."""
    step, last = -(-len(fills) // most), len(fills) - 1
    return [it for n, it in enumerate(fills) if n % step == 0 or n == last or it.after or fills[n + 1].after]


@dataclass(frozen=True)
class SessionHistory:
    """A whole session, ready to be shown or exported."""

    session: str
    title: str
    agent: str
    model: str | None
    cwd: str
    started: float
    updated: float
    usage: Usage
    cost_usd: float | None
    lines: Sequence[Line]
    blob: ReadBlob
    fills: Sequence[Fill] = ()
