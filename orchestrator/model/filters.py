"""`SessionFilter` chooses sessions, for listing, purging and expiry."""

import math
from dataclasses import dataclass, field
from datetime import timedelta
from typing import get_args

from orchestrator.model.durations import duration_seconds
from orchestrator.model.errors import BadInput
from orchestrator.model.labels import checked
from orchestrator.model.listing import STANDALONE, label_terms, term
from orchestrator.model.statuses import Status

STATUSES: tuple[Status, ...] = get_args(Status)


@dataclass(frozen=True)
class SessionFilter:
    """A session matches if it meets every condition. To add one, give it a term here and in `Info.terms`."""

    labels: dict[str, str] = field(default_factory=dict)
    status: Status | None = None
    older_than: float | None = None
    """Seconds since its last event."""
    version: str | None = None
    """The version of its Python agent. The empty one finds Python agents that have none."""
    agent: str | None = None
    """The name of its agent, or of that agent's file without the suffix."""
    standalone: bool = False
    """It is neither a sub-agent nor a batch's task."""

    def __post_init__(self) -> None:
        checked(self.labels)
        status_named(self.status)
        if self.version is not None and not (isinstance(self.version, str) and self.version.isprintable()):
            raise BadInput("A version is a string of printable characters.")
        if self.older_than is not None and not 0 <= self.older_than < math.inf:
            raise BadInput("An age is a finite time, and is not negative.")

    def __bool__(self) -> bool:
        return self != SessionFilter()

    def terms(self) -> list[str]:
        given = {"status": self.status, "version": self.version, "agent": self.agent}
        terms = [term(kind, it) for kind, it in given.items() if it is not None]
        return label_terms(self.labels) + terms + [STANDALONE] * self.standalone


def status_named(given: str | None) -> Status | None:
    if given is None or given in STATUSES:
        return given
    raise BadInput(f"{given!a:.80} is not a status.", f"Give one of {', '.join(STATUSES)}.")


def age(given: str | float | timedelta | None) -> float | None:
    """Returns seconds. Text needs its unit, or `30` could purge by seconds where days were meant."""
    if isinstance(given, timedelta):
        return given.total_seconds()
    if not isinstance(given, str):
        return given
    if (seconds := duration_seconds(given.strip())) is None:
        raise BadInput(f"{given!a:.80} is not a duration.", "Give its unit, as in 30d, 12h or 90s.")
    return seconds
