"""These functions read a batch from the log, wait for its tasks and summarize their results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Literal

from orchestrator.batch import events as e
from orchestrator.batch.state import Batch, Stage, TaskState, evolve
from orchestrator.model.costs import total
from orchestrator.model.errors import Remedy, SegueError
from orchestrator.model.listing import Info
from orchestrator.model.statuses import ListedNeed, TurnOutcome
from orchestrator.model.typed_output import NO_OUTPUT, HasOutput, Output, OutputField
from orchestrator.queries.archive import Archive
from orchestrator.queries.lost_calls import lost_a_call
from orchestrator.queries.purged_tasks import PURGED, is_purged
from orchestrator.session.rewinding import named
from orchestrator.verbs.blockers import blocker, explain, family
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run import caps
from orchestrator.verbs.run.batch_retries import RetryNotices
from orchestrator.verbs.run.follow import current_result
from orchestrator.verbs.verb import Update

LOST_A_CALL = "A tool was stopped while it ran, and the agent was told that its outcome is unknown."

Standing = Stage | Literal["waiting"]


class BatchProgress(Update):
    stages: dict[Standing, int]
    spent: float
    """The dollars that count against the cap."""
    ended: list[tuple[str, e.TaskEnded]]
    """The tasks that ended since the last update."""


@dataclass(frozen=True)
class TaskStatus(HasOutput[Output]):
    id: str
    session: str | None
    status: Standing | Literal["purged"]
    """A purged task has no result any more. Its `outcome` says how it ended."""
    cost_usd: float | None
    """Includes its sub-agents and its earlier tries."""
    reason: str
    tries: int
    outcome: TurnOutcome | None = None
    need: ListedNeed | None = None
    remedy: Remedy | None = None
    reply: str = ""
    output: OutputField = NO_OUTPUT


class TaskFinished(Update):
    task: TaskStatus


@dataclass(frozen=True)
class BatchSummary(Generic[Output]):
    batch: str
    name: str
    tasks: Sequence[TaskStatus[Output]]
    cost_usd: float | None
    """The cost of every task that the batch ever ran."""
    max_cost: float | None
    counted_usd: float
    """What counts against the cap: the cost, and the worst case of each call whose outcome is unknown."""
    warnings: Sequence[str]


def load(archive: Archive, stream: str) -> Batch:
    batch = Batch(stream)
    for _ in _catch_up(archive, batch):
        pass
    return batch


def _catch_up(archive: Archive, batch: Batch) -> Iterator[e.Event]:
    reader = archive.open()
    for stored in reader.events(batch.id, batch.seq) if reader else ():
        event = e.EVENTS.decode(stored.type, stored.version, stored.body)
        evolve(batch, event)
        yield event


def count_tasks(archive: Archive, batch: Batch) -> Counter[Standing]:
    """Counts each task once, by its latest try."""
    blocked = sum(blocker(archive, session) is not None for session in unpurged(archive, batch.running))
    return _with_waiting(Counter(map(batch.stage, batch.jobs)), blocked)


def _with_waiting(stages: Counter[Stage], waiting: int) -> Counter[Standing]:
    counts = Counter[Standing](dict(stages.items()))
    counts.update({"running": -waiting, "waiting": waiting})
    return +counts


def replacements(archive: Archive, stream: str) -> dict[str, str]:
    """Maps the session of each earlier try to that of its task's latest."""
    jobs = load(archive, stream).jobs.values()
    return {earlier: job.sessions[-1] for job in jobs for earlier in job.sessions[:-1]}


def running_sessions(archive: Archive, batch: Batch) -> list[Info]:
    """Returns the sessions of the running tasks, with their sub-agents."""
    with archive.reader.snapshot():
        return [info for session in unpurged(archive, batch.running) for info in family(archive, session)]


def unpurged(archive: Archive, names: Iterable[str]) -> list[str]:
    return [name for name in names if not is_purged(archive.reader, name)]


def wait_for_tasks(connection: Connection, stream: str, ids: Sequence[str], results: bool = False) -> None:
    archive = connection.archive
    batch = load(archive, stream)
    stage_of = {name: batch.stage(name) for name in ids if name in batch.jobs}
    stages, busy, retries = Counter(stage_of.values()), batch.id, RetryNotices(connection, batch)

    def due(stream: str) -> bool:
        if (head := archive.reader.head(stream)) and head.due:
            return True
        info = (listed := archive.reader.listing_row(stream)) and Info.of(listed)
        return bool(info and info.until and info.status == "running" and not (info.awaits or info.parked))

    def tell_results(names: Iterable[str]) -> None:
        for name in names if results else ():
            if stage_of[name] in ("done", "failed"):
                with archive.reader.snapshot():
                    row = _row(archive, batch, name, spent_on(archive, batch.jobs[name]))
                connection.tell(TaskFinished(task=row))

    def look() -> bool | None:
        nonlocal busy
        ended = []
        with archive.reader.snapshot():
            for event in _catch_up(archive, batch):
                if isinstance(event, e.TaskStarted | e.TaskEnded):
                    name = batch.by_session[event.session].task.id
                    if name in stage_of:
                        stages[stage_of[name]] -= 1
                        stage_of[name] = batch.stage(name)
                        stages[stage_of[name]] += 1
                        ended += [(name, event)] if isinstance(event, e.TaskEnded) else []
            if (head := archive.reader.head(batch.id)) and head.parked:
                raise SegueError(f"The batch cannot go on. {head.parked}")
            # One busy stream is enough to keep waiting, and the last one found is usually still busy.
            busy = busy if due(busy) else next(filter(due, _streams(archive, batch)), "")
            spent = caps.use_of(archive, batch.pot, batch.cap).cost_usd
        aside = sum(batch.by_session[session].task.id in stage_of for session in batch.aside)
        connection.tell(BatchProgress(stages=_with_waiting(stages, aside), spent=spent, ended=ended))
        retries.tell()
        tell_results(name for name, _ in ended)
        return None if busy or connection.restore_keys(batch.id, running_sessions(archive, batch)) else True

    tell_results(stage_of)
    with connection.link.watch([batch.id]) as watch:
        connection.until(watch, batch.id, look, remedy=Remedy("repeat"))


def _streams(archive: Archive, batch: Batch) -> Iterator[str]:
    """Yields every stream whose work could end a task, starting with those most likely to be busy."""
    yield batch.id
    yield from reversed(batch.running)
    below = list(batch.running)
    while below:
        parent = below.pop()
        listed = archive.reader.listing_row(parent)
        # A sub-agent that waits for an actor is not listed yet, but its parent names it.
        children = {each.stream for each in archive.reader.rows_under(parent)}
        children.update(Info.of(listed).awaits if listed else ())
        yield from children
        yield from filter(None, [listed and Info.of(listed).map])
        below += children


def summarize(archive: Archive, batch: Batch, ids: Sequence[str], warnings: Sequence[str]) -> BatchSummary:
    with archive.reader.snapshot():
        spent = {name: spent_on(archive, job) for name, job in batch.jobs.items()}
        rows = [_row(archive, batch, name, spent.get(name, 0.0)) for name in ids]
        use = caps.use_of(archive, batch.pot, batch.cap)
    assert batch.settings
    name, cost = batch.settings.setup.title, total(spent.values())
    return BatchSummary(batch.id, name, rows, cost, use.max_cost, use.cost_usd, warnings)


def spent_on(archive: Archive, job: TaskState) -> float | None:
    return total(
        info.cost for session in unpurged(archive, job.sessions) for info in family(archive, session)
    )


def _row(archive: Archive, batch: Batch, name: str, cost: float | None) -> TaskStatus:
    if name not in batch.jobs:
        return TaskStatus(name, None, "queued", cost, "Withdrawn by another command.", 0)
    job, stage = batch.jobs[name], batch.stage(name)
    tries = len(job.sessions)
    if stage == "queued":
        return TaskStatus(name, None, stage, cost, "", tries)
    session = job.sessions[-1]
    if is_purged(archive.reader, session):
        return TaskStatus(
            name, session, "purged", cost, PURGED, tries, job.ended.outcome if job.ended else None
        )
    if job.ended:
        row = TaskStatus(name, session, stage, cost, job.ended.reason, tries, job.ended.outcome)
        if stage == "done" and not row.reason and _lost_a_call(archive, session):
            row = replace(row, reason=LOST_A_CALL)
        result = current_result(archive, session)
        if result:
            row = replace(
                row, reply=result.reply, output=result.output, tries=tries + max(result.tries - 1, 0)
            )
        return row
    if blocked := blocker(archive, session):
        reason, remedy = explain(blocked)
        return TaskStatus(name, session, "waiting", cost, reason, tries, need=blocked.need, remedy=remedy)
    return TaskStatus(name, session, stage, cost, "", tries)


def _lost_a_call(archive: Archive, session: str) -> bool:
    # Only a session that has had a second process can have lost one, which spares most from being read.
    heads = ((info, archive.reader.head(info.session)) for info in family(archive, session))
    return lost_a_call(archive.reader, (info for info, head in heads if head and head.epoch > 1))


def doubts(summary: BatchSummary) -> list[str]:
    """Warns of finished tasks that a person should look at."""
    ids = [row.id for row in summary.tasks if row.reason == LOST_A_CALL]
    return [f"Check the work of these tasks: {named(ids)}. {LOST_A_CALL}"] if ids else []
