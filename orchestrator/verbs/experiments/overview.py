"""These verbs list the batches, and show one at a glance, with its last report if it is an experiment."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from eventstore.codec import unpack
from orchestrator.batch import events as e
from orchestrator.batch.state import Batch
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info
from orchestrator.queries.archive import Archive
from orchestrator.queries.purged_tasks import is_purged
from orchestrator.verbs.blockers import blocker
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.experiments.reports import Evaluation, Report, TrialResult, evaluation
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run import caps
from orchestrator.verbs.run.batch_status import Standing, count_tasks, load
from orchestrator.verbs.verb import Data, Request


class BatchCard(Data):
    batch: str
    name: str
    kind: Literal["batch", "map", "experiment", "eval", "whatif", "bisect"]
    """An experiment that has not reported yet is only that."""
    stages: dict[Standing, int]
    cost_usd: float
    """What counts against its cap."""
    max_cost: float | None
    updated: float


class BatchList(Data):
    batches: list[BatchCard]
    total: int


def _may_see(connection: Connection, owner: str | None) -> bool:
    return not connection.caller or connection.caller.token.scope != "run" or owner == connection.token


def _updated(archive: Archive, stream: str) -> float:
    head = archive.reader.head(stream)
    return archive.reader.events(stream, head.seq - 1, head.seq)[0].at if head and head.seq else 0


def _card(archive: Archive, batch: Batch) -> BatchCard:
    assert batch.settings
    use, concluded = caps.use_of(archive, batch.pot, batch.cap), batch.conclusion
    plain: Literal["map", "batch"] = "map" if batch.owner else "batch"
    return BatchCard(
        batch=batch.id,
        name=batch.settings.setup.title,
        kind=concluded.kind if concluded else "experiment" if batch.settings.variants else plain,
        stages=count_tasks(archive, batch),
        cost_usd=use.cost_usd,
        max_cost=use.max_cost,
        updated=_updated(archive, batch.id),
    )


class ListBatches(Request, access="read"):
    """Lists the batches, the latest to change first."""

    limit: Allowed[int] = Field(default=30, ge=1)
    skip: Allowed[int] = Field(default=0, ge=0)

    def handle(self, connection: Connection) -> BatchList:
        archive = connection.archive
        if (reader := archive.open()) is None:
            return BatchList(batches=[], total=0)

        def shown(stream: str) -> bool:
            if _may_see(connection, None):
                return True
            settings = reader.last_of(stream, "batch_configured")
            return bool(settings and _may_see(connection, unpack(settings.body)["setup"].get("owner")))

        with reader.snapshot():
            streams = sorted(filter(shown, reader.streams(e.PREFIX)), key=lambda it: -_updated(archive, it))
            batches = (load(archive, it) for it in streams[self.skip :][: self.limit])
            return BatchList(
                batches=[_card(archive, it) for it in batches if it.settings], total=len(streams)
            )


class TaskTile(Data):
    id: str
    status: Standing
    reason: str = ""
    info: Info | None = None
    """Its latest session, unless it has none yet or that was purged."""


class BatchOverview(Data):
    card: BatchCard
    tasks: list[TaskTile]
    worktrees: bool
    conclusion: e.Concluded | None = None
    evaluation: Evaluation | None = None
    """The conclusion's trials with their reasons, and the rates that follow from them."""


class ViewBatch(Request, access="read"):
    batch: Allowed[str]
    """Its id."""
    limit: Allowed[int] = Field(default=300, ge=0)
    skip: Allowed[int] = Field(default=0, ge=0)

    def handle(self, connection: Connection) -> BatchOverview:
        archive = connection.archive
        batch = load(archive, self.batch) if self.batch.startswith(e.PREFIX) else Batch("")
        if not (batch.settings and _may_see(connection, batch.settings.setup.owner)):
            raise BadInput("No such batch has run.", code="not_found")
        with archive.reader.snapshot():
            card, concluded, found = _card(archive, batch), batch.conclusion, None
            tiles = [_tile(archive, batch, name) for name in list(batch.jobs)[self.skip :][: self.limit]]
        if concluded:
            report = Report(batch=batch.id, name=card.name, trials=list(_trials(batch, concluded)))
            found = evaluation(report, concluded.variants or ["trial"], concluded.repeats)
        return BatchOverview(
            card=card,
            tasks=tiles,
            worktrees=batch.settings.setup.worktree,
            conclusion=concluded,
            evaluation=found,
        )


def _tile(archive: Archive, batch: Batch, name: str) -> TaskTile:
    job, stage = batch.jobs[name], batch.stage(name)
    if stage == "queued" or is_purged(archive.reader, session := job.sessions[-1]):
        return TaskTile(id=name, status=stage)
    info = archive.info(session)
    if stage == "running" and (stopped := blocker(archive, session)):
        return TaskTile(id=name, status="waiting", reason=stopped.reason, info=info)
    return TaskTile(id=name, status=stage, reason=job.ended.reason if job.ended else "", info=info)


def _trials(batch: Batch, concluded: e.Concluded) -> Iterator[TrialResult]:
    notes = defaultdict[str, dict[str, e.Score]](dict)
    for score in batch.scores.values():
        notes[score.session][score.grader.partition(":")[0]] = score
    for trial in concluded.trials:
        job = batch.by_session.get(session := trial.session or "")
        own = (it.note for name, it in notes[session].items() if trial.scores.get(name) == it.value)
        reason = " ".join(filter(None, [job.ended.reason if job and job.ended else "", *own]))
        yield TrialResult(**dict(trial), reason=reason)
