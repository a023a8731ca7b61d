"""What the runner asks of tools, and what it gives them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from orchestrator.model.items import ToolDef
from orchestrator.model.record import Record
from orchestrator.model.team import Toolset

Arguments = dict[str, Any]
Schema = dict[str, Any]

SANDBOX_NOTE = "[Sandbox: "
"""Begins a line that the sandbox adds to a result."""


NoteKind = Literal["todo", "memory", "task", "plan"]


class Note(Record):
    """The latest state of one todo, memory, task or plan. A later note with the same key replaces it."""

    kind: NoteKind
    scope: str
    """Empty for the session's own notes; otherwise the name under which sessions share them."""
    key: str
    text: str = ""
    status: Literal["pending", "in-progress", "completed", "deleted"] = "pending"


class Supervised(Protocol):
    """The process of a background job."""

    async def wait(self, timeout: float | None) -> bool: ...

    async def stop(self) -> None: ...


class Sandbox(Protocol):
    """Paths have their links resolved."""

    @property
    def limits(self) -> str:
        """What the model is told of it."""

    def guarding(self) -> AbstractAsyncContextManager[None]:
        """Goes around whatever may write."""

    def supervise(self, job: Supervised) -> None:
        """Guards git and forwards ports for as long as a background job runs."""

    def news(self, output: str = "") -> list[str]:
        """What it has refused, disabled or opened since it was last asked."""

    async def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, job: bool = False
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        """The command line and the environment that run `argv` confined."""

    def real(self, path: Path) -> Path:
        """Where a file is that commands know by this path."""

    def readable(self, path: Path) -> bool: ...

    def writable(self, path: Path) -> bool: ...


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
    sandbox: Sandbox | None = None
    seen: Callable[[str], str | None] = lambda path: None
    """What the session's outputs last said of a file in their `seen`."""
    logins: Path | None = None
    """The folder with the tokens of MCP servers that the user has signed in to."""


@dataclass(frozen=True)
class Output:
    text: str
    error: bool = False
    denied: bool = field(default=False, kw_only=True)
    images: tuple[tuple[str, bytes], ...] = ()
    """Media type and bytes."""
    notes: tuple[Note, ...] = ()
    add_tools: tuple[str, ...] = ()
    """Deferred tools to offer from the next request on."""
    seen: Mapping[str, str] = field(default_factory=dict)
    """By real path, the digest of each file as the agent now knows it."""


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
    rule: str | None = None
    """The narrow rule that would let such calls run unasked. None if someone wants each one asked about."""
    diff: str | None = None
    """What the call would do to a file."""
    granted: bool = False
    """A hook said yes, which is more than having no objection."""
    response: str | None = None
    """What a hook put in place of a tool's result."""
    unless_recorded: "Verdict | None" = None
    """It is allowed only because it can be taken back. This holds if there is no checkpoint."""
    leaves_sandbox: bool = False


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema
    run: Callable[[Arguments], Awaitable[Output]]
    writes: bool = True
    """May change files, by itself or through a process."""
    mutates: bool = False
    """May change something that outlasts the session and is not a file, so `readonly` leaves it out."""
    targets: Callable[[Arguments], list[Path]] | None = None
    """The files that a call writes, where its arguments say."""
    preview: Callable[[Arguments], str | None] | None = None
    """What a call would do to a file, as a diff. It blocks."""
    confined: bool = False
    """It acts only through `launch` and `locate`, so a sandbox holds all that it does."""
    free: bool | Callable[[Arguments], bool] = False
    """Runs without approval unless a rule says otherwise."""
    parallel: bool = False
    repeatable: bool = False
    aliases: tuple[str, ...] = ()
    """Other names by which rules and hooks know it."""
    related: tuple[str, ...] = ()
    """Tools whose restrictions hold for this one too."""
    remote_name: str | None = None
    """Its name on the server that runs it and checks its arguments."""
    deferred: bool = False
    in_program: bool = False
    """It runs in the user's program, so the runner offers the call there in place of `run`."""


@dataclass(frozen=True)
class Kit:
    """The tools of one toolset, and what the model is told about them."""

    tools: tuple[Tool, ...] = ()
    instructions: str = ""
    load: Callable[[], Awaitable["Kit"]] | None = None
    """Fetches the tools, where only a server can name them."""
    live: Callable[[], bool] = bool
    """Whether work is going on that `close` would end."""
    close: Callable[[], Awaitable[None]] | None = None
    changed: Callable[[], bool] = bool
    """Whether `load` would now give other tools than it last did."""
    required: bool = False
    """The agent must not work without it."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Site:
    """What a toolset is given to work with."""

    place: Place
    readable: Callable[[str], bool] = bool
    """Whether the rules let a search show what is in a file."""
    fetchable: Callable[[str], bool] = bool
    """Whether the rules let a redirect lead to a URL."""
    loadable: Callable[[Path, Path], bool] = lambda path, project: True
    """Whether a file that was found in a project may go to the model unasked, as a prompt or a skill."""
    shared: dict[str, Any] = field(default_factory=dict)
    """What one agent's toolsets have in common, such as its background jobs."""
    toolsets: Sequence[Toolset] = ()
    """All of the agent's."""
