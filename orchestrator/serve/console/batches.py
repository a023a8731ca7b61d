"""These pages list the batches, and show one: as a grid of tasks, an evaluation's table or a bisection."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.responses import Response

from orchestrator.display.remedies import error_message
from orchestrator.serve.console.templating import link
from orchestrator.serve.console.visit import Pages, Visit, done
from orchestrator.stats.comparison import Interval, pass_rate
from orchestrator.verbs.experiments.overview import ListBatches, ViewBatch
from orchestrator.verbs.experiments.reports import Evaluation, TrialResult
from orchestrator.verbs.run.batches import StopBatch

pages = Pages()
_BATCHES, _TASKS = 30, 300


@lru_cache(maxsize=1024)
def _interval(passed: int, graded: int) -> Interval:
    return pass_rate({"": [n < passed for n in range(graded)]}, alone=True)[1]


class Cell(NamedTuple):
    """The trials of one task with one agent."""

    trials: list[TrialResult]
    passed: int
    graded: int
    interval: Interval | None

    @classmethod
    def of(cls, trials: list[TrialResult]) -> "Cell":
        outcomes = [it.status == "passed" for it in trials if it.graded]
        return cls(
            trials,
            sum(outcomes),
            len(outcomes),
            _interval(sum(outcomes), len(outcomes)) if outcomes else None,
        )


class Point(NamedTuple):
    """A bisection's trials from one event."""

    x: float
    seq: int
    without: bool
    """They leave that event out."""
    cell: Cell


@pages.get("/batches")
async def batches(visit: Visit) -> Response:
    skip = visit.query.count("skip") or 0
    found = await visit.call(ListBatches(limit=_BATCHES, skip=skip))
    return await visit.page("batches.html", found=found, skip=skip, size=_BATCHES)


@pages.get("/batches/{batch}")
async def batch(visit: Visit, batch: str) -> Response:
    skip = visit.query.count("skip") or 0
    found = await visit.call(ViewBatch(batch=batch, limit=_TASKS, skip=skip))
    task, report = visit.console.experiments.get(batch), dict[str, Any]()
    error = task.exception() if task and task.done() and not task.cancelled() else None
    if found.evaluation and found.card.kind == "bisect":
        report = _rates(found.evaluation.trials)
    elif found.evaluation:
        report = _table(found.evaluation, skip)
    return await visit.page(
        "batch.html",
        [it.info for it in found.tasks if it.info],
        found=found,
        skip=skip,
        size=_TASKS,
        grading=bool(task and not task.done()),
        problem=error_message(error, "web") if error else "",
        **report,
    )


def _table(found: Evaluation, skip: int) -> dict[str, Any]:
    """The tasks that flipped come first."""
    trials = defaultdict[str, defaultdict[str, list[TrialResult]]](lambda: defaultdict(list))
    for trial in found.trials:
        trials[trial.task][trial.variant].append(trial)
    flips = {
        (flip.task, it.variant): (flip, link("/compare", a=flip.baseline_session, b=flip.variant_session))
        for it in found.comparisons
        for flip in it.flipped
    }
    flipped = {task for task, _ in flips}
    tasks = sorted(trials, key=lambda it: it not in flipped)[skip : skip + _TASKS]
    rows = {task: {it.name: Cell.of(trials[task][it.name]) for it in found.variants} for task in tasks}
    return {"rows": rows, "flips": flips, "tasks": len(trials)}


def _rates(trials: Sequence[TrialResult]) -> dict[str, Any]:
    """A bisection names its tasks `event N` and `without N`."""
    arms = defaultdict[tuple[int, bool], list[TrialResult]](list)
    for trial in trials:
        word, _, seq = trial.task.partition(" ")
        arms[int(seq), word == "without"].append(trial)
    (first, _), (last, _) = min(arms), max(arms)

    def place(seq: int) -> float:
        return 6 + 88 * (seq - first) / (last - first or 1)

    points = [Point(place(seq), seq, without, Cell.of(own)) for (seq, without), own in sorted(arms.items())]
    return {"points": points, "place": place}


@pages.post("/batches/{batch}/stop")
async def stop(visit: Visit, batch: str) -> Response:
    stopped = await visit.call(StopBatch(batch=batch))
    if task := visit.console.experiments.pop(batch, None):  # A bisection would begin its next round.
        task.cancel()
    return done(f"Withdrew {stopped.withdrawn:,} tasks, and interrupted {stopped.interrupted:,}.")
