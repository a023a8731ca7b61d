"""These frozen records are the typed events that `Projection` produces and every front end draws."""

from dataclasses import dataclass

from orchestrator.model.items import Call, Message, Reply, ToolResult
from orchestrator.model.tools import Note
from orchestrator.transcripts.contract import Marker


@dataclass(frozen=True)
class TrackedCall:
    """A tool call that has no result yet. Several can be open at once."""

    number: int
    """Unique within a projection, unlike `call.id`, which models reuse."""
    call: Call
    parallel: bool
    """The same reply made other calls."""
    approval: int | None = None
    """The number of the event that asked the user about it."""
    answered: bool = False


@dataclass(frozen=True)
class TextAdded:
    """The next piece of a reply. The pieces add up to its text, and the whole `Reply` follows them."""

    text: str


@dataclass(frozen=True)
class ThinkingAdded:
    text: str


@dataclass(frozen=True)
class TextDiscarded:
    """The pieces so far belong to no reply, because the request failed or its final text differs."""


@dataclass(frozen=True)
class CallRequested:
    open: TrackedCall


@dataclass(frozen=True)
class CallStarted:
    open: TrackedCall


@dataclass(frozen=True)
class CallOutput:
    open: TrackedCall | None
    """None if the call was made before the projection began."""
    lines: tuple[str, ...]
    """The lines that have just been completed."""
    tail: str
    """The end of everything that the call has printed."""


@dataclass(frozen=True)
class CallFinished:
    open: TrackedCall | None
    result: ToolResult


@dataclass(frozen=True)
class TodosChanged:
    todos: tuple[Note, ...]


@dataclass(frozen=True)
class SubAgentStarted:
    session: str
    agent: str


@dataclass(frozen=True)
class CompactionStage:
    text: str


@dataclass(frozen=True)
class Retrying:
    text: str


@dataclass(frozen=True)
class TurnStopped:
    """The turn has ended or paused. `marker` gives the reason, unless it simply finished."""

    marker: Marker | None


DisplayEvent = (
    Message
    | Reply
    | Marker
    | TextAdded
    | ThinkingAdded
    | TextDiscarded
    | CallRequested
    | CallStarted
    | CallOutput
    | CallFinished
    | TodosChanged
    | SubAgentStarted
    | CompactionStage
    | Retrying
    | TurnStopped
)
