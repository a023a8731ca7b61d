"""This module defines the part of a session's state that tracks checkpoints and rewinds."""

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


class Step(NamedTuple):
    """Tool calls that may have written files, with the checkpoints before and after them."""

    session: str
    seq: int
    """The event with which its calls ended."""
    began: float
    ended: float
    calls: tuple[Call, ...]
    """Empty for an external agent's run, and for background jobs' changes between calls."""
    before: CheckpointTaken
    after: FilesChanged
    idle: bool = False
    """Only jobs ran, and no call, so a person is as likely to have changed a file."""

    @property
    def ref(self) -> Ref:
        return f"{self.session}:{self.seq}"


class SafePoint(NamedTuple):
    """The conversation at a safe point. Its lists are append-only, so a list and a length are a snapshot."""

    seq: int
    at: float
    agent: str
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
    seq: int
    before: int
    conversation: bool
    steps: frozenset[Ref]
    changes: str | None


@dataclass(slots=True)
class Files:
    open: Step | None = None
    """The step whose second checkpoint has not been taken yet."""
    watch: Step | None = None
    """The time since the last step, while its background jobs are running."""
    turn: int = 0
    """The event that began the last turn with a step."""
    steps: list[Step] = field(default_factory=list)
    taken_back: set[Ref] = field(default_factory=set)
    """The rewound steps of this session and its sub-agents."""
    unrecorded: int = 0
    """The last event at which a shell or a file tool began with no checkpoint."""
    unrecorded_tools: dict[str, int] = field(default_factory=dict)
    """The same for each Python tool, by name."""
    marks: list[SafePoint] = field(default_factory=list)
    rewinding: Rewinding | None = None
    rewinds: list[CompletedRewind] = field(default_factory=list)
    forgotten: tuple[float, float] | None = None
    """The span of time that the last rewind took out of the conversation. Jobs begun in it are stopped."""
    rewound_at: list[float] = field(default_factory=list)
    """When rewinds changed files."""
