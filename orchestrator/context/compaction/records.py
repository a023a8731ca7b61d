"""Defines a compaction's stored plan, its summarising jobs and its error."""

from dataclasses import dataclass

from orchestrator.model.errors import SegueError
from orchestrator.model.items import Ref
from orchestrator.model.record import Record


class CannotShrink(SegueError):
    """The context cannot be made small enough."""


class ChunkStart(Record):
    """Where a chunk starts. An item that is larger than a chunk is cut inside its text."""

    ref: Ref
    offset: int = 0


class CompactionPlan(Record):
    """It is stored so that an interrupted compaction resumes with the same chunks."""

    reason: str
    cuts: tuple[ChunkStart, ...]
    last: Ref | None
    """Where the last chunk ends. It lies in the tail if the tail has to be shortened."""
    tail: Ref | None
    """The first entry of the tail, or None if there is no room for one."""
    chunk_tokens: int
    summary_tokens: int
    """Summaries that add up to more than this are consolidated."""
    max_tokens: int
    instructions: str = ""
    budget: int | None = None
    ahead: bool = False
    """Whether it was made in the background during a turn. Everything after `last` is then kept unchanged."""


@dataclass(frozen=True, slots=True)
class SummaryJob:
    key: str
    label: str
    system: str
    text: str
    max_tokens: int
