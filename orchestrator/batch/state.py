"""Builds a batch's state from its events. Applying an event takes the same time however many tasks exist."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Literal, assert_never

from orchestrator.batch import events as e
from orchestrator.model.team import Budget
from orchestrator.session.events import CapChanged


@dataclass(slots=True)
class TaskState:
    task: e.Task
    sessions: tuple[str, ...] = ()
    """The session of each attempt, latest last."""
    ended: e.TaskEnded | None = None
    """How the latest attempt ended."""
    under: e.Configured | None = None
    """The settings that the latest attempt began with."""
    kept_for: e.Configured | None = None
    """The settings for which the user last chose to keep that attempt."""


Stage = Literal["queued", "running", "done", "failed"]


@dataclass
class Batch:
    id: str
    seq: int = 0
    settings: e.Configured | None = None
    cap: Budget = field(default_factory=Budget)
    jobs: dict[str, TaskState] = field(default_factory=dict)
    by_session: dict[str, TaskState] = field(default_factory=dict)
    # A plain dict takes longer to find its first key with each key that is removed.
    queue: OrderedDict[str, None] = field(default_factory=OrderedDict)
    running: dict[str, None] = field(default_factory=dict)
    """Sessions that have not reported. One that waits for a key still takes a concurrency slot."""
    aside: set[str] = field(default_factory=set)
    """The running sessions that gave up their slots."""
    awaited: int | None = None
    scores: dict[tuple[str, str], e.Score] = field(default_factory=dict)
    """By session and grader."""
    conclusion: e.Concluded | None = None
    """None again once more trials are queued."""

    @property
    def owner(self) -> str | None:
        """The session whose `map_agents` this is."""
        return self.settings.setup.parent if self.settings else None

    @property
    def pot(self) -> str:
        return f"{self.id}/max-cost"

    def stage(self, name: str) -> Stage:
        if name in self.queue:
            return "queued"
        ended = self.jobs[name].ended
        return "running" if ended is None else "done" if ended.outcome == "done" else "failed"


def evolve(batch: Batch, event: e.Event) -> None:
    batch.seq += 1
    match event:
        case e.TaskStarted():
            job = batch.by_session[event.session] = batch.jobs[event.id]
            job.sessions, job.ended = (*job.sessions, event.session), None
            job.under, job.kept_for = batch.settings, None
            del batch.queue[event.id]
            batch.running[event.session] = None
        case e.TaskEnded():
            job = batch.by_session[event.session]
            job.ended = event
            batch.running.pop(event.session, None)
            batch.aside.discard(event.session)
        case e.TaskSetAside():
            (batch.aside.discard if event.back else batch.aside.add)(event.session)
        case e.TasksQueued():
            batch.conclusion = None
            for task in event.tasks:
                batch.jobs.setdefault(task.id, TaskState(task)).task = task
                batch.queue[task.id] = None
        case e.TasksWithdrawn():
            for name in event.ids:
                del batch.queue[name]
                if not batch.jobs[name].sessions:
                    del batch.jobs[name]
        case e.TasksKept():
            for name in event.ids:
                batch.jobs[name].kept_for = batch.settings
        case e.Awaited():
            batch.awaited = event.seq
        case e.Drained():
            batch.awaited = None
        case e.Scored():
            batch.scores |= {(it.session, it.grader): it for it in event.scores}
        case e.Concluded():
            batch.conclusion = event
        case e.Finished():
            pass
        case e.Configured():
            batch.settings = event
        case CapChanged():
            batch.cap = event.budget
        case _:
            assert_never(event)
