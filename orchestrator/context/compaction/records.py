"""What a compaction stores, asks for and raises."""

from dataclasses import dataclass

from orchestrator.model.errors import SegueError
from orchestrator.model.items import Ref
from orchestrator.model.record import Record


class CannotShrink(SegueError):
    """No rewrite can help. The message names what is in the way."""


class Cut(Record):
    """Where a chunk starts. An item that is larger than a chunk is cut inside its text."""

    ref: Ref
    offset: int = 0


class Plan(Record):
    """The decisions of one compaction by a model, so that it resumes with the same chunks."""

    reason: str
    cuts: tuple[Cut, ...]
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
    """It was made while the agent worked on, so everything after `last` stays as it is."""


@dataclass(frozen=True, slots=True)
class Job:
    """One call of the summariser."""

    key: str
    label: str
    system: str
    text: str
    max_tokens: int
