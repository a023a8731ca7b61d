"""This module defines the outcomes that effects report to `decide`, which turns them into events."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.context.compaction.briefing import Material
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.changes import Change, Changes, Miss, Overwritten
from orchestrator.model.errors import Remedy
from orchestrator.model.items import Call, Reply, Usage
from orchestrator.model.statuses import Need, TurnOutcome
from orchestrator.model.tools import Arguments, Note, Output, Verdict
from orchestrator.model.work import Work
from orchestrator.session import events as e


class Ending(NamedTuple):
    outcome: TurnOutcome
    reason: str = ""
    remedy: Remedy | None = None


class NoticeForModel(NamedTuple):
    """A hook or the sandbox has text to add to the context."""

    text: str


class MessageHooksRan(NamedTuple):
    message: str
    said: str
    passed: bool


class ReadyToRequest(NamedTuple):
    """The next request could be made, if the model is the right one and the context fits."""


class ModelAnswered(NamedTuple):
    request: int
    got: ModelResponse | Failure
    cost: float | None
    warning: str = ""


class CallNotAllowed(NamedTuple):
    """A rule or a hook denied a call, or requires approval for it."""

    call: Call
    verdict: Verdict


class HostRequested(NamedTuple):
    call: Call
    address: str
    jobs: Sequence[str] = ()
    """The commands of the background jobs, any of which may be the one that wants the host."""


class ToolStarting(NamedTuple):
    call: Call


class ToolRan(NamedTuple):
    call: Call
    output: Output
    lost: bool = False
    limit: int | None = None
    """The most characters that the result may take. The default is its share of the window."""


class ToolsDeclined(NamedTuple):
    calls: list[str]
    reason: str


class TeamToolCalled(NamedTuple):
    """A call to a tool of `team.py` has valid arguments."""

    call: Call
    arguments: Arguments
    tree: int = 0
    """For a call that starts a sub-agent, the number already started for this turn of the user's."""


class CheckpointsCompared(NamedTuple):
    commit: str
    changes: Changes
    uncovered: Sequence[str]
    problem: str
    watched: bool = False
    overwritten: Sequence[Overwritten] = ()


class RewindPlan(NamedTuple):
    """What a rewind would do to the files."""

    changes: dict[str, Change]
    """From the current files to the wanted ones. With conflicts, this is what `--force` would do."""
    collisions: list[str]
    missed: dict[str, Miss]
    """The paths that will not be as they were."""


class FilesRestored(NamedTuple):
    paths: Sequence[str]
    left: Sequence[str]


class ProgramAsked(NamedTuple):
    """The program handed a call back for approval. The verdict is that of the rules and the hooks."""

    call: Call
    verdict: Verdict


class ProgramNeeded(NamedTuple):
    """A tool call, or with None the check of the final reply, must run in the user's program."""

    call: Call | None
    program: str = ""
    """A copy of the program that is known to be running."""
    reserved: str = ""
    """The turn's program, if it may be running elsewhere."""


class ProgramGone(NamedTuple):
    """No program took the awaited call, or the one that took it has ended."""


class OutputValidated(NamedTuple):
    problems: str


class SummariesCollected(NamedTuple):
    """Every summary that the compaction has requested so far has an outcome."""

    shared: Sequence[Note] = ()
    veto: str | None = None
    prepared: Material | None = None
    """What was gathered for the briefing meanwhile. It saves time, and changes no result."""


class ExternalReplied(NamedTuple):
    """What an external agent has said so far. With `stop`, it has finished."""

    request: int
    reply: Reply
    warning: str
    stop: str | None = None
    usage: Usage | None = None
    cost: float | None = None


class RequestsLost(NamedTuple):
    """The process that made the open requests is gone."""


class EffectFailed(NamedTuple):
    """The effect cannot continue. With `need`, the turn pauses until the user supplies that."""

    how: Ending
    need: Need | None = None


class TurnFinished(NamedTuple):
    how: Ending
    patch: bytes = b""
    work: Work | None = None


class CheckFinished(NamedTuple):
    failure: str
    """How it failed, with the end of its output. Empty if it passed."""
    work: Work | None = None


class LandingHeld(NamedTuple):
    reason: str
    for_agent: str = ""
    """What the agent could mend on the new base."""
    work: Work | None = None


class WaitOver(NamedTuple):
    by: e.WaitCause
    result: Output = Output("")
    """The signal's payload, what the job printed, or what the sub-agent reported."""
    news: str = ""
    """Something that the model must read before it goes on."""


Observation = (
    e.TrialCut
    | e.PromptFrozen
    | e.RequestSent
    | e.CheckpointTaken
    | e.RewindFailed
    | e.ExternalOpened
    | e.ExternalMeasured
    | e.SessionRestored
    | e.SessionChanged
    | e.TurnClosing
    | e.MapStarted
    | e.ScheduleCreated
    | e.ScheduleForgotten
    | e.WorkMerged
    | e.WorkSetAside
    | e.LandingPlanned
    | e.LandingEnded
)
"""Outcomes that need no decision, and are recorded as they are."""

DecisionInput = (
    NoticeForModel
    | MessageHooksRan
    | ReadyToRequest
    | ModelAnswered
    | CallNotAllowed
    | HostRequested
    | ToolStarting
    | ToolRan
    | ToolsDeclined
    | TeamToolCalled
    | CheckpointsCompared
    | RewindPlan
    | FilesRestored
    | ProgramNeeded
    | ProgramAsked
    | ProgramGone
    | OutputValidated
    | SummariesCollected
    | ExternalReplied
    | RequestsLost
    | EffectFailed
    | TurnFinished
    | CheckFinished
    | LandingHeld
    | WaitOver
)
"""Outcomes from which `decide` works out the events."""

Outcome = Observation | DecisionInput
