"""A batch as the fold of its events. Each event costs the same, however many tasks there are."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Literal, assert_never

from orchestrator.batch import events as e
from orchestrator.model.team import Budget
from orchestrator.session.events import CapChanged


@dataclass(slots=True)
class Job:
    """A task, and what has become of it."""

    task: e.Task
    sessions: tuple[str, ...] = ()
    """One for each try, the latest last."""
    ended: e.TaskEnded | None = None
    """How the latest try ended."""


Stage = Literal["queued", "running", "done", "failed"]


@dataclass
class Batch:
    id: str
    seq: int = 0
    settings: e.Configured | None = None
    cap: Budget = field(default_factory=Budget)
    jobs: dict[str, Job] = field(default_factory=dict)
    by_session: dict[str, Job] = field(default_factory=dict)
    # A plain dict takes longer to find its first key with each key that is removed.
    queue: OrderedDict[str, None] = field(default_factory=OrderedDict)
    running: dict[str, None] = field(default_factory=dict)
    """Sessions that have not reported. One that waits for the user keeps its place."""
    aside: set[str] = field(default_factory=set)
    """Those of `running` that gave up their places."""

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
            del batch.queue[event.id]
            batch.running[event.session] = None
        case e.TaskEnded():
            job = batch.by_session[event.session]
            job.ended = event
            batch.running.pop(event.session, None)
            batch.aside.discard(event.session)
        case e.TaskSetAside():
            batch.aside.add(event.session)
        case e.TasksQueued():
            for task in event.tasks:
                batch.jobs.setdefault(task.id, Job(task)).task = task
                batch.queue[task.id] = None
        case e.TasksWithdrawn():
            for name in event.ids:
                del batch.queue[name]
                if not batch.jobs[name].sessions:
                    del batch.jobs[name]
        case e.Configured():
            batch.settings = event
        case CapChanged():
            batch.cap = event.budget
        case _:
            assert_never(event)
