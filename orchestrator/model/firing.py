"""Defines `Firing`, by which a session or a batch knows the schedule that it works for."""

from orchestrator.model.record import Record
from orchestrator.model.team import Budget

PREFIX = "schedule-"
"""A schedule's stream is this and its name."""


class Firing(Record):
    stream: str
    number: int
    cap: Budget = Budget()
    joins: bool = False
    """It writes to a session that was there before."""

    @property
    def pots(self) -> dict[str, Budget]:
        return {f"{self.stream}/firing-{self.number}": self.cap}


def firing_of(budget: str) -> Firing | None:
    """Returns the firing whose cap this budget is."""
    stream, _, number = budget.partition("/firing-")
    return Firing(stream=stream, number=int(number)) if stream.startswith(PREFIX) else None
