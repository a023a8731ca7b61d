"""What an effect can report. `decide` turns each into events. Outcomes are never stored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from orchestrator.model.answers import Answer, Failure
from orchestrator.model.changes import Changes, Miss
from orchestrator.model.errors import Remedy
from orchestrator.model.items import Call, ModelFacts, Prompt, Reply, Usage
from orchestrator.model.tools import Arguments, Note, Output, Verdict
from orchestrator.session import events as e


class Ending(NamedTuple):
    outcome: e.Outcome
    reason: str = ""
    remedy: Remedy | None = None


class WorktreeEntered(NamedTuple):
    worktree: str


class PromptBuilt(NamedTuple):
    prompt: Prompt
    summariser: ModelFacts
    warnings: tuple[str, ...]


class NoticeForModel(NamedTuple):
    """A program has something to tell the model."""

    text: str


class MessageHooksRan(NamedTuple):
    message: str
    said: str
    passed: bool


class ReadyToRequest(NamedTuple):
    """The next request could be made, if the model is the right one and the context fits."""


class RequestEncoded(NamedTuple):
    model: str
    sha256: str
    parts: tuple[e.Part, ...]
    base: int | None = None
    prefix: int = 0
    job: str | None = None
    label: str = ""
    ahead: bool = False


class ModelAnswered(NamedTuple):
    request: int
    got: Answer | Failure
    cost: float | None
    warning: str = ""


class CallNotAllowed(NamedTuple):
    """The rules or a hook denied a call, or want the user asked."""

    call: Call
    verdict: Verdict


class HostRequested(NamedTuple):
    call: Call
    address: str
    jobs: Sequence[str] = ()
    """The commands of the background jobs, any of which may be the one that wants it."""


class ToolStarting(NamedTuple):
    call: Call


class ToolRan(NamedTuple):
    call: Call
    output: Output
    lost: bool = False
    limit: int | None = None
    """The characters that the result may take, if not its share of the window."""


class TeamToolCalled(NamedTuple):
    """A call to one of the session's own tools has valid arguments."""

    call: Call
    arguments: Arguments
    tree: int = 0
    """For a call that starts a sub-agent, how many its tree has."""


class CheckpointRecorded(NamedTuple):
    """A checkpoint was taken, or tried."""

    directory: str
    commit: str
    calls: tuple[str, ...]
    named: tuple[str, ...]
    exact: bool
    outside: tuple[str, ...]
    problem: str
    sealed: bool = False
    background: bool = False
    format: int = 3


class CheckpointsCompared(NamedTuple):
    commit: str
    changes: Changes
    uncovered: Sequence[str]
    problem: str
    watched: bool = False


class RewindComputed(NamedTuple):
    """What a rewind would do to the files."""

    changes: Changes
    collisions: Sequence[str]
    missed: Mapping[str, Miss]


class FilesRestored(NamedTuple):
    paths: Sequence[str]
    left: Sequence[str]


class RestoreFailed(NamedTuple):
    reason: str


class ProgramNeeded(NamedTuple):
    """A call, or with None a check of the final reply, is for the user's program."""

    call: Call | None
    program: str = ""
    """A copy that is known to be there."""


class ProgramGone(NamedTuple):
    """No program took the awaited call, or the one that took it has ended."""


class OutputValidated(NamedTuple):
    problems: str


class SummariesCollected(NamedTuple):
    """All that a compaction has asked for so far is in."""

    shared: Sequence[Note] = ()
    veto: str | None = None


class ExternalSessionOpened(NamedTuple):
    """An external agent made a session of its own."""

    session: str
    note: str


class ExternalReplied(NamedTuple):
    """What an external agent has said so far. With `stop`, it has finished."""

    request: int
    reply: Reply
    warning: str
    stop: str | None = None
    usage: Usage | None = None
    cost: float | None = None


class ExternalUsageReported(NamedTuple):
    used: int
    size: int
    spent: float | None


class RequestsLost(NamedTuple):
    """The process that made the open requests is gone."""


class EffectFailed(NamedTuple):
    """The effect cannot go on. With `need`, it can once the user supplies that."""

    how: Ending
    need: e.Need | None = None


class EndingDecided(NamedTuple):
    """How the turn ends is settled, and its last hooks are about to run."""

    how: Ending


class TurnFinished(NamedTuple):
    how: Ending
    patch: bytes = b""
    patch_file: str = ""


class BundleUnpacked(NamedTuple):
    """The events so far came in a bundle."""

    cwd: str
    parent: str | None


Outcome = (
    WorktreeEntered
    | PromptBuilt
    | NoticeForModel
    | MessageHooksRan
    | ReadyToRequest
    | RequestEncoded
    | ModelAnswered
    | CallNotAllowed
    | HostRequested
    | ToolStarting
    | ToolRan
    | TeamToolCalled
    | CheckpointRecorded
    | CheckpointsCompared
    | RewindComputed
    | FilesRestored
    | RestoreFailed
    | ProgramNeeded
    | ProgramGone
    | OutputValidated
    | SummariesCollected
    | ExternalSessionOpened
    | ExternalReplied
    | ExternalUsageReported
    | RequestsLost
    | EffectFailed
    | EndingDecided
    | TurnFinished
    | BundleUnpacked
)
