"""The part of a session's state that checkpoints and rewinds keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.model.items import Call, Entry, Ref
from orchestrator.model.tools import Note
from orchestrator.session.events import CheckpointTaken, FilesChanged, RewindPlanned, RewindStarted


class UndoPoint(NamedTuple):
    """The view before a rewrite that can be undone."""

    seq: int
    kind: str
    view: Sequence[Entry]
    summary: str


class Step(NamedTuple):
    """Some calls that may have written, between two checkpoints."""

    session: str
    seq: int
    """The event with which its calls ended."""
    began: float
    ended: float
    calls: tuple[Call, ...]
    """None for an external agent, whose whole run is one step, or for what jobs did between calls."""
    before: CheckpointTaken
    after: FilesChanged
    idle: bool = False
    """Only jobs ran, and no call, so a person is as likely to have changed a file."""

    @property
    def ref(self) -> Ref:
        return f"{self.session}:{self.seq}"


class SafePoint(NamedTuple):
    """The conversation at a safe point. Its lists only grow or are replaced, so a length is a copy."""

    seq: int
    at: float
    agent: str
    summary: str
    reply: str
    reply_seq: int
    view: list[Entry]
    seen: int
    history: list[Entry]
    said: int
    undo_points: list[UndoPoint]
    undoable: int
    notes: list[Note]
    noted: int


class Rewinding(NamedTuple):
    seq: int
    started: RewindStarted
    planned: RewindPlanned | None = None


class CompletedRewind(NamedTuple):
    """A rewind that is done."""

    seq: int
    before: int
    conversation: bool
    steps: frozenset[Ref]
    changes: str | None


@dataclass(slots=True)
class Files:
    open: Step | None = None
    """Its second checkpoint is still owed."""
    watch: Step | None = None
    """The time since the last step, if its jobs went on."""
    turn: int = 0
    """The event that began the last turn with a step."""
    steps: list[Step] = field(default_factory=list)
    taken_back: set[Ref] = field(default_factory=set)
    """Steps of this session and of those below it."""
    unrecorded: int = 0
    """The last event at which a shell or a file tool began with no checkpoint."""
    unrecorded_tools: dict[str, int] = field(default_factory=dict)
    """The same for each tool of the user's program, by name."""
    marks: list[SafePoint] = field(default_factory=list)
    rewinding: Rewinding | None = None
    rewinds: list[CompletedRewind] = field(default_factory=list)
    forgotten: tuple[float, float] | None = None
    """The span of time that the last rewind took out of the conversation. Jobs begun in it are stopped."""
    rewound_at: list[float] = field(default_factory=list)
    """When rewinds changed files."""
