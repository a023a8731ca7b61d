"""What the runner asks of tools, and what it gives them."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.model.items import ToolDef
from orchestrator.model.record import Record


class Note(Record):
    """The latest state of one todo or memory. A later note with the same key replaces it."""

    kind: Literal["todo", "memory"]
    scope: str
    """Empty for the session's own notes; otherwise the name under which sessions share them."""
    key: str
    text: str = ""
    status: Literal["pending", "in-progress", "completed", "deleted"] = "pending"


@dataclass(frozen=True)
class Place:
    """Where a session's tools run."""

    session: str
    root: str
    """The session at the top of this one's tree."""
    cwd: Path
    env: Mapping[str, str]
    """The caller's environment without API keys."""
    scratch: Path
    """A private directory on this node for this session. It may not exist yet."""
    notes: Callable[[str], Awaitable[list[Note]]]
    """Every note written in a scope, oldest first."""


@dataclass(frozen=True)
class Output:
    text: str
    error: bool = False
    images: tuple[tuple[str, bytes], ...] = ()
    """Media type and bytes."""
    notes: tuple[Note, ...] = ()
    add_tools: tuple[str, ...] = ()
    """Deferred tools to offer from the next request on."""


@dataclass(frozen=True)
class Offer:
    tools: tuple[ToolDef, ...]
    instructions: str
    warnings: tuple[str, ...] = ()
    """Toolsets that could not start, for the user to see."""


@dataclass(frozen=True)
class Verdict:
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    arguments: str | None = None
    """Arguments that a hook put in place of the model's."""
