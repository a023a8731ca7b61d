"""Defines the commands and events of a batch. These records are the stored format."""

from typing import Literal

from orchestrator.model.binding import Binding
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.firing import Firing
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.statuses import TurnOutcome
from orchestrator.model.team import Team
from orchestrator.model.trial import Trial
from orchestrator.session.commands import Interrupt, Report, SetCap
from orchestrator.session.events import CapChanged, Setup

PREFIX = "batch-"
TrialStatus = Literal["passed", "failed", "error", "cut", "unfinished"]


class Task(Record):
    id: str
    prompt: str
    cwd: str | None = None
    check: str | None = None
    timeout: float | None = None
    expected: str | None = None
    rubric: str | None = None
    variant: str = ""
    """The key of its agent in `Configured.variants`."""
    trial: Trial | None = None
    """With a `source`, the prompt is only shown."""
    labels: dict[str, str] = {}


class Variant(Record):
    """One of the agents that an experiment compares."""

    team: Team
    agent: str
    sandbox: bool
    fingerprint: Fingerprint | None = None
    binding: Binding | None = None


class Configured(Record):
    """The settings for tasks that start from now on."""

    setup: Setup
    """Shared by their sessions. Its title is the batch's name."""
    concurrency: int
    binding: Binding | None = None
    traceparent: str | None = None
    firing: Firing | None = None
    variants: dict[str, Variant] = {}
    """With these, the tasks are trials, and the setup's directory is that of all scratch folders."""
    rounds: bool = False
    """More tasks may follow the last, so no `Finished` event is recorded."""


class TasksQueued(Record):
    """Queues new tasks, edits of tasks that have not started, and retries of failed ones."""

    tasks: tuple[Task, ...]


class TasksWithdrawn(Record):
    ids: tuple[str, ...]


class TasksKept(Record):
    """Another definition of the agent began these tasks, and the user accepts them for the current one."""

    ids: tuple[str, ...]


class TaskStarted(Record):
    id: str
    session: str


class TaskEnded(Record):
    session: str
    outcome: TurnOutcome
    reason: str = ""
    patch: str | None = None
    stopped: bool = False
    """The batch ended it, and interrupts its session."""


class Awaited(Record):
    """The session that owns the batch waits for it."""

    seq: int
    """That session's `MapStarted` event."""


class Drained(Record):
    """No task is left, and the owner is told."""

    seq: int


class Finished(Record):
    """The last task has ended, in a batch that no session owns."""

    done: int
    failed: int


class TaskSetAside(Record):
    """The task sleeps, or waits for an approval or its own budget. It takes no concurrency slot."""

    session: str
    back: bool = False
    """It has its answer, and counts again."""


class Score(Record):
    session: str
    grader: str
    """A name, then a digest of all that the grader depends on."""
    value: float
    note: str = ""


class Scored(Record):
    scores: tuple[Score, ...]


class GradedTrial(Record):
    task: str
    variant: str
    repeat: int
    status: TrialStatus
    session: str | None = None
    scores: dict[str, float] = {}
    cost_usd: float | None = 0
    steps: int = 0
    seconds: float = 0


class BlamedEvent(Record):
    seq: int
    type: str
    """The event's type, as in `segue log`."""
    kind: str
    """`step`, `message`, `result` of an outside tool, `trim` or `compaction`."""
    before: float | None
    """The pass rate of the nearest trials before it or, for what is no step, of those without it."""
    after: float | None
    trials_before: int
    trials_after: int
    chance: float
    at: int
    """Where a `whatif` about it would start."""


class Concluded(Record):
    """What an experiment last reported. It quotes no session, so a purge can leave it as it is."""

    kind: Literal["eval", "whatif", "bisect"]
    trials: tuple[GradedTrial, ...]
    variants: tuple[str, ...] = ()
    repeats: int = 1
    source: str | None = None
    """The session that a what-if or a bisection is about."""
    verdict: str = ""
    suspects: tuple[BlamedEvent, ...] = ()


class SetAside(Record):
    session: str
    back: bool = False


class Submit(Record):
    """Submits the current contents of the task file."""

    settings: Configured
    tasks: tuple[Task, ...]
    max_cost: float | None = None
    """None leaves the cap as it was."""
    retry_failed: bool = False
    earlier: Literal["refuse", "keep", "redo"] | None = None
    """What becomes of the tasks that another definition of the agent began. None does not look for any."""
    again: tuple[str, ...] = ()
    """Purged sessions whose tasks are to run again."""
    awaited: int | None = None
    """As in `Awaited`."""


Event = (
    Configured
    | CapChanged
    | TasksQueued
    | TasksWithdrawn
    | TasksKept
    | TaskStarted
    | TaskSetAside
    | TaskEnded
    | Awaited
    | Drained
    | Finished
    | Scored
    | Concluded
)
Command = Submit | Report | SetAside | SetCap | Interrupt | Scored | Concluded
EVENTS = Catalogue[Event](Event, batch_configured=Configured, batch_finished=Finished)
COMMANDS = Catalogue[Command](Command)
