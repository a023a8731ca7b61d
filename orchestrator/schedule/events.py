"""Defines the commands and events of a schedule. These records are the stored format."""

from typing import Literal

from orchestrator.batch.events import Task
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.firing import Firing
from orchestrator.model.items import Message
from orchestrator.model.record import Catalogue, Record
from orchestrator.model.statuses import TurnOutcome
from orchestrator.model.team import Budget
from orchestrator.schedule.timing import Timing
from orchestrator.session.commands import FiringReport
from orchestrator.session.events import Setup

Overlap = Literal["skip", "queue", "replace", "allow"]
Source = Literal["time", "webhook", "hand"]
FiringOutcome = Literal[TurnOutcome, "replaced"]

MAX_COST, MAX_TOKENS = 5, 5_000_000
"""A firing's cap if none is given: in dollars or, if a model has no price, in tokens."""


class Definition(Record):
    """A firing writes `message` to `session`, or else starts a session or, with `tasks`, a batch."""

    timing: Timing
    cap: Budget
    overlap: Overlap = "skip"
    webhook: bool = False
    secret_variable: str = ""
    """The server's variable with the webhook's secret, if that is not in the state directory."""
    message: Message | None = None
    session: str = ""
    yolo: bool = False
    """For the turn that it starts in `session`."""
    setup: Setup | None = None
    tasks: tuple[Task, ...] = ()
    concurrency: int = 1
    fingerprint: Fingerprint | None = None
    by_agent: bool = False
    label: str = ""
    """What the agent called it."""


class Defined(Record):
    definition: Definition


class Planned(Record):
    next: float | None
    """The next nominal time."""


class Fired(Record):
    firing: Firing
    at: float
    """Its nominal time."""
    source: Source
    target: str
    """The session or the batch."""
    batch: bool = False


class Queued(Record):
    """It fires once the running one has ended."""

    at: float
    source: Source


class Skipped(Record):
    at: float
    source: Source
    reason: str


class Missed(Record):
    """No engine ran at these times, and a later one is made up."""

    at: float
    """The first."""
    count: int


class FiringEnded(Record):
    number: int
    outcome: FiringOutcome
    reason: str = ""


class Paused(Record):
    failures: int = 0
    """If it paused itself, after so many in a row."""


class Resumed(Record):
    fingerprint: Fingerprint | None = None
    """Of the keys that it fires with from now on."""


class Removed(Record):
    pass


class Schedule(Record):
    """The whole state. It is also recorded from time to time, so that loading never replays years."""

    definition: Definition | None = None
    next: float | None = None
    last: float = 0
    """The latest nominal time that has come. No earlier one fires, even if the clock is set back."""
    fired: int = 0
    running: tuple[Fired, ...] = ()
    queued: Queued | None = None
    paused: Paused | None = None
    failures: int = 0
    outcome: FiringOutcome | None = None
    """Of the firing that ended last."""


class Add(Record):
    definition: Definition
    replace: bool = False


class Fire(Record):
    data: Message | None = None
    """A webhook's request. It stays in the inbox until it can fire, and is never in the schedule's log."""


Event = (
    Defined
    | Planned
    | Fired
    | Queued
    | Skipped
    | Missed
    | FiringEnded
    | Paused
    | Resumed
    | Removed
    | Schedule
)
Command = Add | Fire | FiringReport | Paused | Resumed | Removed
SNAPSHOT = "schedule_snapshot"
EVENTS = Catalogue[Event](
    Event,
    schedule_defined=Defined,
    firing_planned=Planned,
    firing_started=Fired,
    firing_queued=Queued,
    firing_skipped=Skipped,
    firings_missed=Missed,
    schedule_paused=Paused,
    schedule_resumed=Resumed,
    schedule_removed=Removed,
    schedule_snapshot=Schedule,
)
COMMANDS = Catalogue[Command](
    Command, add_schedule=Add, pause_schedule=Paused, resume_schedule=Resumed, remove_schedule=Removed
)
