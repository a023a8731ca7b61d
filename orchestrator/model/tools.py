"""Defines tools, their results and permission decisions, and the interface of the sandbox."""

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

    async def stop(self, reason: str = "") -> None: ...


class Sandbox(Protocol):
    """All paths have their symbolic links resolved."""

    @property
    def limits(self) -> str:
        """The description that the model is given."""

    def guarding(self) -> AbstractAsyncContextManager[None]:
        """Must enclose anything that may write."""

    def supervise(self, job: Supervised) -> None:
        """Guards git and forwards ports for as long as a background job runs."""

    def news(self, output: str = "") -> list[str]:
        """Returns what it has refused, disabled or opened since the last call."""

    async def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, job: bool = False
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        """Returns the command line and environment that run `argv` in the sandbox."""

    async def admits(self, host: str, port: int) -> bool:
        """Whether a host may be reached. It waits while the user is asked."""

    def real(self, path: Path) -> Path:
        """Maps a path inside the sandbox to the path outside it."""

    def readable(self, path: Path) -> bool: ...

    def writable(self, path: Path) -> bool: ...


class Secrets(Protocol):
    """The secrets that a session knows."""

    def refresh(self, written: bool = False) -> None:
        """Reads their files again. `written`: there may be new files."""

    def scrub(self, text: str) -> str: ...


class Scheduler(Protocol):
    """Keeps the schedules that write to one session. Each method returns text for the model."""

    async def create(self, prompt: str, label: str, start: float, every: float | None, end: float) -> str: ...

    async def describe(self) -> str: ...

    async def cancel(self, id: str) -> str: ...


@dataclass(frozen=True)
class Place:
    """Where a session's tools run."""

    session: str
    root: str
    """The root session of this one's tree."""
    cwd: Path
    env: Mapping[str, str]
    """The caller's environment without API keys."""
    scratch: Path
    """A private directory on this node for this session. It may not exist yet."""
    notes: Callable[[str], Awaitable[list[Note]]]
    """Every note written in a scope, oldest first."""
    sandbox: Sandbox | None = None
    seen: Callable[[str], str | None] = lambda path: None
    """Returns a file's latest digest from the session's `Output.seen`."""
    logins: Path | None = None
    """The folder with the user's OAuth tokens for MCP servers."""
    secrets: Callable[[], Secrets | None] = lambda: None
    token: str | None = None
    """The `run` token that started the session. With `owner`, it says whose its shared notes are."""
    owner: Callable[[], Mapping[str, str]] = dict
    """Returns the session's labels, and the keys of the turn's `caller` that those lack."""
    merge: "Callable[[Place, str, bool, Callable[[Path], object]], Awaitable[Output]] | None" = None
    """Takes in a sub-agent's work, given its name, whether to mark conflicts, and a check of each path."""
    map_results: "Callable[[], Awaitable[MapResults | None]] | None" = None
    """Returns the results of the map that the running call has waited for."""
    scheduler: Scheduler | None = None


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
    """The digest of each file that the agent was shown, by real path."""


@dataclass(frozen=True)
class MapJob:
    """One prompt that an agent is to be run with, for each of many items."""

    agent: str
    prompt: str
    items: Sequence[str]
    schema: str
    """JSON. Empty if the results are text."""
    concurrency: int


@dataclass(frozen=True)
class MapResults:
    rows: Sequence[Mapping[str, object]]
    """In the items' order. Each has `item`, either `output` or `error`, and perhaps `worktree`."""
    reused: int
    cost: float | None
    """Of all the items, reused ones too."""


Run = Callable[[Arguments], Awaitable[Output]]


@dataclass(frozen=True)
class Offer:
    tools: tuple[ToolDef, ...]
    instructions: str
    warnings: tuple[str, ...] = ()
    """Toolsets that could not start, for the user to see."""


RunsIn = Literal["program", "sandbox"]
"""What keeps a call from acting with the engine's rights: it is a Python tool's, or it is confined."""


@dataclass(frozen=True)
class Verdict:
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    arguments: str | None = None
    """Arguments that a hook put in place of the model's."""
    rule: str | None = None
    """The narrow rule that would allow such calls. None if each one must be asked about."""
    diff: str | None = None
    """What the call would do to a file."""
    granted: bool = False
    """Whether a hook explicitly approved the call."""
    response: str | None = None
    """What a hook put in place of a tool's result."""
    unless_recorded: "Verdict | None" = None
    """The verdict to use instead if there is no checkpoint, without which the call cannot be undone."""
    leaves_sandbox: bool = False
    runs_in: RunsIn | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema
    run: Run
    writes: bool = True
    """May change files, by itself or through a process."""
    mutates: bool = False
    """May change something that outlasts the session and is not a file, so `readonly` leaves it out."""
    targets: Callable[[Arguments], list[Path]] | None = None
    """Returns the files that a call writes, if its arguments name them."""
    preview: Callable[[Arguments], str | None] | None = None
    """Returns what a call would do to a file, as a diff. It blocks."""
    map_job: Callable[[Arguments], MapJob] | None = None
    """Returns the batch that must have run before `run` is called. It blocks."""
    confined: bool = False
    """It acts only through `launch` and `locate`, so a sandbox contains all that it does."""
    asks_for_hosts: bool = False
    """It is confined by asking the sandbox before each connection that it makes."""
    free: bool | Callable[[Arguments], bool] = False
    """Runs without approval unless a rule says otherwise."""
    parallel: bool = False
    repeatable: bool = False
    reads_locally: bool = False
    """It only reads this machine's files, so it may start before its call is on disk."""
    aliases: tuple[str, ...] = ()
    """Other names that rules and hooks may use for it."""
    related: tuple[str, ...] = ()
    """Tools whose restrictions hold for this one too."""
    remote_name: str | None = None
    """Its name on the server that runs it and checks its arguments."""
    deferred: bool = False
    in_program: bool = False
    """It runs in the user's program, so the runner sends the call there instead of to `run`."""
    as_task: bool = False
    """It is the program's, but a task on the cluster runs it instead."""
    may_ask: bool = False
    """The program looks at a call's arguments first, and may hand it back for approval."""


@dataclass(frozen=True)
class Kit:
    """The tools of one toolset, and the model's instructions for them."""

    tools: tuple[Tool, ...] = ()
    instructions: str = ""
    load: Callable[[], Awaitable["Kit"]] | None = None
    """Fetches the tools, if only a server can list them."""
    live: Callable[[], bool] = bool
    """Whether `close` would end work in progress."""
    close: Callable[[], Awaitable[None]] | None = None
    changed: Callable[[], bool] = bool
    """Whether `load` would now give other tools than it last did."""
    required: bool = False
    """The agent must not work without it."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Site:
    """The environment and permission checks that a toolset is built with."""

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
