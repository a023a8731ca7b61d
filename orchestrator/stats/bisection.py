"""Finds where a run was lost from trials that pass or fail, and says which trials to run next.

It weighs explanations of how the pass rate goes along the run: a drop at one step, a probe that saves the
run, a rate that is the same everywhere, or one that falls bit by bit. Each next trial is the one whose result
is expected to say the most about which cause it is.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from operator import mul
from random import Random
from typing import Literal, NamedTuple

Verdict = Literal["found", "from_start", "none", "undecided"]
_Rates = Callable[[int, int], float]
"""The chance to pass from a point, given the arm."""

_FROM_START, _NO_CAUSE = -1, -2
_HIGH = {0.3: 0.1, 0.5: 0.2, 0.72: 0.3, 0.94: 0.4}
_LOW = {0.015: 0.7, 0.1: 0.25, 0.3: 0.05}
_LEVELS = [(high, low, a * b) for high, a in _HIGH.items() for low, b in _LOW.items() if high - low > 0.28]
_SURE, _PLAUSIBLE = 0.95, 0.03
_CANDIDATES = 64
_NEAREST_TRIALS = 6


class Suspect(NamedTuple):
    arm: int
    """The first point after the step, or the probe."""
    chance: float


class Bisection:
    """An arm is a way to run on. The first `points` arms are the run's points in order, and the rest probes.

    A probe runs on from one of the points, with something undone that would otherwise happen in every trial.
    """

    def __init__(self, points: int, probes: Sequence[int]) -> None:
        self.points, self.places = points, [*range(points), *probes]
        self.passed, self.tried = [0] * len(self.places), [0] * len(self.places)
        causes, self._weights, self._curves = map(list, zip(*self._explanations(), strict=True))
        ends = [at + 1 for at, (one, other) in enumerate(pairwise([*causes, None])) if one != other]
        self._causes, self._ends = [causes[end - 1] for end in ends], ends
        self._rates: dict[int, list[float]] = {}

    def _explanations(self) -> Iterator[tuple[int, float, _Rates]]:
        """Yields each one's cause, prior weight and pass rates. Those of one cause come together."""
        last, probes = max(self.points - 1, 1), range(self.points, len(self.places))
        for rate, weight in ((0.01, 0.14), (0.06, 0.05)):
            yield _FROM_START, weight, _falling(rate, rate, last)
        for rate in (0.15, 0.25, 0.4, 0.55, 0.7, 0.85, 0.96):
            yield _NO_CAUSE, 0.025, _falling(rate, rate, last)
        for high in (0.3, 0.5, 0.72, 0.94) if self.points > 8 else ():
            yield _NO_CAUSE, 0.025, _falling(high, 0.015, last)
        for point in range(1, self.points):
            for high, low, weight in _LEVELS:
                yield point, 0.3 * weight / last, _dropping(point, high, high, low)
                yield point, 0.08 * weight / last, _dropping(point, max(low, high / 8), high, low)
        for arm in probes:
            for high, low, weight in _LEVELS:
                for before, share in ((low, 0.7), ((high + low) / 2, 0.15), (high, 0.15)):
                    rates = _saved_by(arm, high, _dropping(self.places[arm], before, before, low))
                    yield arm, 0.25 * weight * share / max(len(probes), 3), rates

    def _rates_of(self, arm: int) -> list[float]:
        if arm not in self._rates:
            self._rates[arm] = [curve(self.places[arm], arm) for curve in self._curves]
        return self._rates[arm]

    def _after(self, weights: Sequence[float], arm: int, passed: bool) -> list[float]:
        rates = self._rates_of(arm)
        new = list(map(mul, weights, rates if passed else (1 - it for it in rates)))
        whole = sum(new)
        return [it / whole for it in new]

    def _by_cause(self, values: Iterator[float]) -> list[float]:
        running = [0.0, *accumulate(values)]
        return [running[end] - running[start] for start, end in pairwise([0, *self._ends])]

    def observe(self, arm: int, passed: bool) -> None:
        self._weights = self._after(self._weights, arm, passed)
        self.tried[arm] += 1
        self.passed[arm] += passed

    def next_arms(self, count: int, among: Sequence[int]) -> list[int]:
        """Trials run side by side, so each is chosen as if the ones before had given a likely result."""
        whole, random, chosen = sum(self._weights), Random(sum(self.tried)), list[int]()
        weights = [it / whole for it in self._weights]
        if self._verdict(final=False) == "found":
            chosen += [it for it in self._unseen_sides() if it in among][:1] * min(count, 2)
        for _ in range(count - len(chosen)):
            masses = self._by_cause(iter(weights))
            arms = self._worth_a_look(masses, among)
            chosen.append(arm := max(arms, key=lambda it: self._gain(weights, masses, it)))
            weights = self._after(weights, arm, random.random() < sum(map(mul, weights, self._rates_of(arm))))
        return chosen

    def _worth_a_look(self, masses: Sequence[float], among: Sequence[int]) -> Sequence[int]:
        """In a long run, only some of the arms are weighed: evenly spaced ones, and the likeliest causes."""
        if len(among) <= _CANDIDATES:
            return among
        likeliest = [
            cause for _, cause in sorted(zip(masses, self._causes, strict=True))[-_CANDIDATES // 4 :]
        ]
        near = {arm for cause in likeliest for arm in (cause - 1, cause)}
        return sorted({*among[:: len(among) * 2 // _CANDIDATES], *near.intersection(among)})

    def _gain(self, weights: Sequence[float], masses: Sequence[float], arm: int) -> float:
        passing = self._by_cause(map(mul, weights, self._rates_of(arm)))
        known = sum(
            mass * _entropy(it / mass) for it, mass in zip(passing, masses, strict=True) if mass > 1e-9
        )
        return _entropy(sum(passing)) - known

    def _chances(self) -> dict[int, float]:
        masses = self._by_cause(iter(self._weights))
        return dict(zip(self._causes, (it / sum(masses) for it in masses), strict=True))

    def suspects(self) -> list[Suspect]:
        """Returns up to three, the likeliest first, whatever the verdict."""
        found = sorted(
            (Suspect(*it) for it in self._chances().items() if it[0] >= 0), key=lambda it: -it.chance
        )
        return found[:1] + [it for it in found[1:3] if it.chance >= _PLAUSIBLE]

    def verdict(self, final: bool = False) -> Verdict:
        """With `final`, no more trials are to come, and a short list of suspects is better than none."""
        found = self._verdict(final)
        return "undecided" if found == "found" and self._unseen_sides() else found

    def _unseen_sides(self) -> list[int]:
        """Returns where the first suspect has had no trial. Nothing is blamed by elimination alone."""
        arm = self.suspects()[0].arm
        sides = (arm - 1, arm) if arm < self.points else (arm, self.places[arm])
        return [side for side, (_, tried) in zip(sides, self.counts(arm), strict=True) if not tried]

    def _verdict(self, final: bool) -> Verdict:
        chances, best = self._chances(), [it.chance for it in self.suspects()]
        none = chances[_FROM_START] + chances[_NO_CAUSE]
        if none >= (0.75 if final else _SURE):
            return "from_start" if chances[_FROM_START] > chances[_NO_CAUSE] else "none"
        if final:
            return "found" if none <= 0.1 and sum(best) >= 0.6 else "undecided"
        return "found" if best and none <= 0.03 and best[0] >= 0.7 and sum(best[:2]) >= 0.92 else "undecided"

    def counts(self, arm: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """Returns the passes and the trials before a suspect or with it undone, and those after it."""
        place = self.places[arm]
        earlier, later = range(place - 1, -1, -1), range(place, self.points)
        if arm < self.points:
            return self._nearest(earlier), self._nearest(later)
        after = self._nearest(later)
        return self._nearest([arm]), after if after[1] else self._nearest(earlier)

    def _nearest(self, arms: Sequence[int]) -> tuple[int, int]:
        passed = tried = 0
        for arm in arms:
            if tried < _NEAREST_TRIALS:
                passed, tried = passed + self.passed[arm], tried + self.tried[arm]
        return passed, tried


def _falling(first: float, last: float, length: int) -> _Rates:
    return lambda point, arm: first + (last - first) * point / length


def _dropping(at: int, first: float, high: float, low: float) -> _Rates:
    """The rate may rise before the drop, as a run that has come further has less left to get wrong."""
    return lambda point, arm: first + (high - first) * (point + 1) / at if point < at else low


def _saved_by(probe: int, high: float, otherwise: _Rates) -> _Rates:
    return lambda point, arm: high if arm == probe else otherwise(point, arm)


def _entropy(chance: float) -> float:
    return -sum(it * math.log(it) for it in (chance, 1 - chance) if it > 0)
