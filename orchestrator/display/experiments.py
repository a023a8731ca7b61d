"""This module words the results of evaluations, what-ifs and bisections."""

from collections import Counter
from collections.abc import Iterator, Sequence

from orchestrator.batch.events import BlamedEvent
from orchestrator.model.text import one_line, usd
from orchestrator.verbs.experiments.bisecting import Bisected
from orchestrator.verbs.experiments.reports import Comparison, Evaluation, TrialResult, VariantResult

_FLIPS_SHOWN, _LINES_SHOWN = 20, 12
VERDICTS = {
    "passes": "The recorded run passes this check, so there is nothing to look for.",
    "from_start": "The run fails from its very start: trials fail wherever they begin. "
    "Look at the task, the agent and the check.",
    "none": "No step stands out: there is no one point before which trials pass and after which they fail.",
    "undecided": "No step stands out so far. More trials may settle it.",
}


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def heading(found: Evaluation) -> list[str]:
    k = max(it.k for it in found.variants)
    rates = [f"PASS@{k}", f"PASS^{k}"] * _has_repeats(found)
    return ["VARIANT", "PASSED", "RATE", "95% INTERVAL", *rates, "ERRORS", "CUT", "STEPS", "TIME", "COST"]


def _has_repeats(found: Evaluation) -> bool:
    """With one task, those two say only whether any passed, and whether all did."""
    return max(it.k for it in found.variants) > 1 and len({it.task for it in found.trials}) > 1


def row(found: Evaluation, it: VariantResult) -> list[str]:
    other_k = f" (k={it.k})" * (it.k != max(each.k for each in found.variants))
    return [
        one_line(it.name, 40),
        f"{it.passed:,}/{it.passed + it.failed:,}",
        percent(it.pass_rate),
        " to ".join(map(percent, it.interval)) if it.interval else "-",
        *[percent(it.pass_at_k) + other_k, percent(it.pass_hat_k)] * _has_repeats(found),
        f"{it.errors:,}",
        f"{it.cut:,}",
        "-" if it.steps is None else f"{it.steps:.1f}",
        "-" if it.seconds is None else f"{it.seconds:.1f} s",
        usd(it.cost_usd),
    ]


def comparison(it: Comparison, baseline: str) -> Iterator[str]:
    if it.difference is None or it.interval is None:
        yield f"{it.variant} against {baseline}: inconclusive, since no task was graded for both."
        return
    value, low, high = (f"{round(100 * each):+}" for each in (it.difference, *it.interval))
    line = f"{it.variant} against {baseline}: {it.verdict}, {value} points ({low} to {high})."
    if needed := it.tasks_needed or it.repeats_needed:
        aim = "settle it" if round(it.difference, 9) else "show a difference of 10 points"
        line += f" About {needed:,} {'tasks' if it.tasks_needed else 'repeats'} would {aim}."
    yield line
    for flip in it.flipped[:_FLIPS_SHOWN] if it.tasks > 1 else ():
        rates = f"{percent(flip.before)} → {percent(flip.after)}"
        yield f"  {one_line(flip.task, 40)}: {rates}, as in {flip.baseline_session} → {flip.variant_session}"
    if len(it.flipped) > _FLIPS_SHOWN:
        yield f"  and {len(it.flipped) - _FLIPS_SHOWN:,} more tasks flipped. --json lists all."


def set_apart(trials: Sequence[TrialResult]) -> Iterator[str]:
    """Gives the commonest reason of each kind. If nothing passed, the check itself may be at fault."""
    kinds = {
        "error": ("Errors of the infrastructure, not counted", "--retry-failed runs them again."),
        "cut": ("Cut short, not counted", "--live TOOL lets a tool reach outside."),
    } | ({} if any(it.status == "passed" for it in trials) else {"failed": ("Nothing passed. Failures", "")})
    for status, (label, advice) in kinds.items():
        if found := [it for it in trials if it.status == status]:
            reason = Counter(it.reason for it in found).most_common(1)[0][0]
            example = next(it.session for it in found if it.reason == reason)
            advice *= status == "error" or "reaches outside" in reason
            why = one_line(reason, 700)
            yield f"{label}: {len(found):,}. In {example}: {why}\n{advice}".strip()


def suspect(it: BlamedEvent) -> str:
    first, second = ("before it", "after it") if it.kind == "step" else ("without it", "with it")
    return (
        f"Event {it.seq}, a {it.kind} ({percent(min(it.chance, 0.99))} likely): "
        f"{percent(it.before)} of {it.trials_before} trials pass "
        f"{first}, and {percent(it.after)} of {it.trials_after} {second}."
    )


def bisection(found: Bisected, session: str) -> Iterator[str]:
    if found.verdict != "found":
        yield VERDICTS[found.verdict]
    for number, it in enumerate(found.suspects, 1):
        yield f"{number}. {suspect(it)}"
        yield from ["   This left the context there:"] * (it.kind in ("trim", "compaction"))
        yield from (f"   {one_line(line, 100)}" for line in it.what[:_LINES_SHOWN])
        if len(it.what) > _LINES_SHOWN:
            yield f"   and {len(it.what) - _LINES_SHOWN:,} more. --json lists all."
    if found.suspects:
        yield f"`segue whatif {session} --at {found.suspects[0].at} --check …` tests a remedy."
    if found.trials:
        passed = sum(it.status == "passed" for it in found.trials)
        trials = f"{len(found.trials):,}, of which {passed:,} passed"
        yield f"Steps: {found.steps:,}. Trials: {trials}. Cost: {usd(found.cost_usd)}."
