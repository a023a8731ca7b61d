"""Defines what an experiment reports, and works out rates and comparisons from its trials."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from orchestrator.batch.events import TrialStatus
from orchestrator.model.costs import total
from orchestrator.stats import comparison
from orchestrator.verbs.verb import Data

PASS_MARK = 0.5


class TrialResult(Data):
    task: str
    variant: str
    repeat: int
    session: str | None = None
    status: TrialStatus
    """`error` is the infrastructure's. `cut`: it needed the outside world. Neither counts in a pass rate."""
    scores: dict[str, float] = {}
    reason: str = ""
    cost_usd: float | None = 0
    steps: int = 0
    seconds: float = 0

    @property
    def graded(self) -> bool:
        return self.status in ("passed", "failed")


class VariantResult(Data):
    name: str
    pass_rate: float | None = None
    """The mean over tasks. None if no trial was graded."""
    interval: comparison.Interval | None = None
    passed: int
    failed: int
    errors: int
    cut: int
    unfinished: int
    k: int
    pass_at_k: float | None = None
    pass_hat_k: float | None = None
    scores: dict[str, float]
    """Each grader's mean."""
    cost_usd: float | None
    steps: float | None = None
    seconds: float | None = None
    """The mean of the graded trials, as are the steps."""


class Flip(Data):
    task: str
    before: float
    after: float
    baseline_session: str
    variant_session: str


class Comparison(Data):
    variant: str
    difference: float | None = None
    interval: comparison.Interval | None = None
    verdict: comparison.Verdict = "inconclusive"
    tasks: int = 0
    tasks_needed: int | None = None
    repeats_needed: int | None = None
    flipped: list[Flip] = []


class Report(Data):
    batch: str
    name: str
    estimate: str = ""
    cost_usd: float | None = 0
    max_cost: float | None = None
    held_up: str = ""
    """Why trials are unfinished. The same call goes on with them."""
    warnings: list[str] = []
    trials: list[TrialResult] = []


class Evaluation(Report):
    variants: list[VariantResult] = []
    comparisons: list[Comparison] = []


def evaluation(report: Report, names: Sequence[str], repeats: int) -> Evaluation:
    """The first of the names is the baseline's."""
    trials = {name: [it for it in report.trials if it.variant == name] for name in names}
    baseline = trials[names[0]]
    return Evaluation(
        **dict(report),
        variants=[_variant(name, trials[name], repeats) for name in names],
        comparisons=[_comparison(name, baseline, trials[name], len(names) - 1) for name in names[1:]],
    )


def _by_task(trials: Sequence[TrialResult]) -> dict[str, list[TrialResult]]:
    found = defaultdict(list)
    for trial in trials:
        if trial.graded:
            found[trial.task].append(trial)
    return found


def _outcomes(trials: Sequence[TrialResult]) -> dict[str, list[bool]]:
    return {task: [it.status == "passed" for it in own] for task, own in _by_task(trials).items()}


def _variant(name: str, trials: Sequence[TrialResult], repeats: int) -> VariantResult:
    counts, graded = Counter(it.status for it in trials), [it for it in trials if it.graded]
    graders = dict.fromkeys(grader for it in graded for grader in it.scores)
    found = VariantResult(
        name=name,
        passed=counts["passed"],
        failed=counts["failed"],
        errors=counts["error"],
        cut=counts["cut"],
        unfinished=counts["unfinished"],
        k=repeats,
        scores={each: fmean(it.scores[each] for it in graded if each in it.scores) for each in graders},
        cost_usd=total(it.cost_usd for it in trials),
    )
    if not (tasks := _outcomes(trials)):
        return found
    (rate, interval), k = (
        comparison.pass_rate(tasks, len({it.task for it in trials}) == 1),
        min(map(len, tasks.values())),
    )
    at_k, hat_k = comparison.pass_at(tasks, k)
    rates = {"pass_rate": rate, "interval": interval, "k": k, "pass_at_k": at_k, "pass_hat_k": hat_k}
    effort = {"steps": fmean(it.steps for it in graded), "seconds": fmean(it.seconds for it in graded)}
    return found.model_copy(update=rates | effort)


def _comparison(
    name: str, baseline: Sequence[TrialResult], other: Sequence[TrialResult], among: int
) -> Comparison:
    old, new = _outcomes(baseline), _outcomes(other)
    alone = len({it.task for it in baseline}) == 1
    if (found := comparison.compare(old, new, among, alone)) is None:
        return Comparison(variant=name)
    shared, flipped, sessions = [it for it in old if it in new], [], (_by_task(baseline), _by_task(other))
    for task in shared:
        before, after = fmean(old[task]), fmean(new[task])
        if (before >= PASS_MARK) != (after >= PASS_MARK):
            typical = [
                next(it.session or "" for it in own[task] if (it.status == "passed") == (rate >= PASS_MARK))
                for own, rate in zip(sessions, (before, after), strict=True)
            ]
            flipped.append(
                Flip(
                    task=task,
                    before=before,
                    after=after,
                    baseline_session=typical[0],
                    variant_session=typical[1],
                )
            )
    return Comparison(
        variant=name,
        difference=found.value,
        interval=found.interval,
        verdict=found.verdict,
        tasks=len(shared),
        tasks_needed=None if alone else found.needed,
        repeats_needed=found.needed if alone else None,
        flipped=flipped,
    )
