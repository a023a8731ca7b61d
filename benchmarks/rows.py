"""What a benchmark reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

SEGUE = "Segue"
Unit = Literal["ms", "s", "MB", "%", "×", ""]


def amount(value: float, unit: Unit) -> str:
    """Three significant digits, which is already more than two runs agree on."""
    places = 0 if abs(value) >= 100 or not unit else 1 if abs(value) >= 10 or unit == "%" else 2
    number = f"{value:.2g}" if unit and 0 < abs(value) < 0.1 else f"{value:,.{places}f}"
    return number + ("" if unit in ("%", "×", "") else " ") + unit


@dataclass(frozen=True)
class Target:
    """A limit on Segue's figure, or on its ratio to the lowest of the figures named in `of`."""

    limit: float
    of: tuple[str, ...] = ()
    at_least: bool = False


@dataclass(frozen=True)
class Row:
    measure: str
    unit: Unit
    segue: float
    beside: Mapping[str, float] = field(default_factory=dict)
    target: Target | None = None
    charted: str = ""
    """The title of this row's panel, if the chart has one."""

    @property
    def judged(self) -> float | None:
        """What the target limits. None if there is no target, or its yardstick was not measured."""
        if self.target is None or any(name not in self.beside for name in self.target.of):
            return None
        return self.segue / min((self.beside[name] for name in self.target.of), default=1)

    @property
    def met(self) -> bool | None:
        if self.target is None or (judged := self.judged) is None:
            return None
        return judged >= self.target.limit if self.target.at_least else judged <= self.target.limit

    def cells(self) -> tuple[str, str, str, str, str]:
        beside = "; ".join(f"{name}: {amount(value, self.unit)}" for name, value in self.beside.items())
        return self.measure, amount(self.segue, self.unit), beside, self._aim(), self._verdict()

    def _aim(self) -> str:
        if (target := self.target) is None:
            return ""
        bound = f"{'≥' if target.at_least else '≤'} {target.limit:,g}"
        if not target.of:
            return bound + ("" if self.unit in ("%", "×", "") else " ") + self.unit
        return f"{bound}× {'the best of them' if len(target.of) > 1 else target.of[0]}"

    def _verdict(self) -> str:
        if self.target is None:
            return ""
        if (judged := self.judged) is None:
            return "not measured"
        return ("met" if self.met else "MISSED") + (f" ({amount(judged, '×')})" if self.target.of else "")


HEADINGS = ("Measure", SEGUE, "Beside it", "Target", "Result")
