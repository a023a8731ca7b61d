"""Estimates pass rates, and compares two agents that tried the same tasks.

The intervals come from a Bayesian bootstrap over whole tasks, with one more task at the worst or the best
possible value (Gaffke's bound). An ordinary bootstrap claims certainty whenever a few tasks all agree. With
one trial for each task, this gives the exact interval of Clopper and Pearson.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random
from statistics import NormalDist, fmean, pvariance
from typing import Literal, NamedTuple

ALPHA = 0.05
_IN_A_TAIL, _LEFT_OUT = 150, 135
"""How many draws are due beyond each end of an interval. Fewer are left out, since draws vary."""
_OF_INTEREST = 0.1
"""The difference that `needed` is about, if none has shown."""

Tasks = Mapping[str, Sequence[bool]]
"""Whether each trial passed, by task. A task has at least one."""
Interval = tuple[float, float]
Verdict = Literal["better", "worse", "inconclusive"]


class Difference(NamedTuple):
    value: float
    interval: Interval
    verdict: Verdict
    needed: int | None
    """About how many tasks would settle it or, with one task, how many repeats."""


def _means(
    values: Sequence[float], least: float, alpha: float, random: Random
) -> tuple[list[float], list[float]]:
    """Draws the mean with the added value at `least`, and with it at 1."""
    groups, low, high = sorted(Counter(values).items()), [], []
    for _ in range(round(2 * _IN_A_TAIL / alpha)):
        weights = [(random.gammavariate(count, 1), value) for value, count in groups]
        added = random.expovariate(1)
        whole, weighed = added + sum(it for it, _ in weights), sum(it * value for it, value in weights)
        low.append((weighed + added * least) / whole)
        high.append((weighed + added) / whole)
    return low, high


def _bounds(low: Sequence[float], high: Sequence[float]) -> Interval:
    return sorted(low)[_LEFT_OUT - 1], sorted(high)[-_LEFT_OUT]


def pass_rate(tasks: Tasks, alone: bool = False) -> tuple[float, Interval]:
    """With `alone` there is only one task, and the claim is about that and not about tasks like it."""
    units: Sequence[float] = next(iter(tasks.values())) if alone else [fmean(it) for it in tasks.values()]
    return fmean(units), _bounds(*_means(units, 0, ALPHA, Random(0)))


def pass_at(tasks: Tasks, k: int) -> tuple[float, float]:
    """Returns the chance that at least one of k trials passes, and that all do. Both are unbiased."""
    counts = [(len(it), sum(it)) for it in tasks.values()]
    return (
        fmean(1 - math.comb(tried - passed, k) / math.comb(tried, k) for tried, passed in counts),
        fmean(math.comb(passed, k) / math.comb(tried, k) for tried, passed in counts),
    )


def compare(baseline: Tasks, other: Tasks, comparisons: int = 1, alone: bool = False) -> Difference | None:
    """Uses the tasks that both have. The `comparisons` share the chance of a false verdict equally."""
    if not (shared := [name for name in baseline if name in other]):
        return None
    alpha, random = ALPHA / comparisons, Random(0)
    if alone:
        old, new = baseline[shared[0]], other[shared[0]]
        (old_low, old_high), (new_low, new_high) = (
            _means(old, 0, alpha, random),
            _means(new, 0, alpha, random),
        )
        low = [a - b for a, b in zip(new_low, old_high, strict=True)]
        high = [a - b for a, b in zip(new_high, old_low, strict=True)]
        value, size = fmean(new) - fmean(old), min(len(old), len(new))
        variance = sum(pvariance([*map(float, it), 0.0, 1.0]) for it in (old, new))
    else:
        pairs = [round(fmean(other[name]) - fmean(baseline[name]), 9) for name in shared]
        (low, high), value, size = _means(pairs, -1, alpha, random), fmean(pairs), len(pairs)
        variance = pvariance([*pairs, -0.5, 0.5])
    interval = _bounds(low, high)
    if interval[0] > 0 or interval[1] < 0:
        return Difference(value, interval, "better" if value > 0 else "worse", None)
    return Difference(value, interval, "inconclusive", max(_needed(value, variance, alpha), size + 1))


def _needed(difference: float, variance: float, alpha: float) -> int:
    """The size that finds such a difference four times in five. The last term pays for the added task."""
    size, quantile = abs(round(difference, 9)) or _OF_INTEREST, NormalDist().inv_cdf
    needed = variance * ((quantile(1 - alpha / 2) + quantile(0.8)) / size) ** 2 + 2 / size
    return int(float(f"{math.ceil(needed):.2g}"))
