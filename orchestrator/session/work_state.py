"""Defines what a session's state says of the work in its worktree: its check, its review and its landings."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.model.work import Work
from orchestrator.session import events as e


@dataclass(slots=True)
class Landing:
    started: e.LandingStarted
    set_aside: Work | None = None
    planned: e.LandingPlanned | None = None


class Landed(NamedTuple):
    branch: str
    planned: e.LandingPlanned
    at: float


@dataclass(slots=True)
class WorkState:
    latest: Work | None = None
    """As last recorded. The worktree may have been edited since."""
    check: e.CheckRan | None = None
    review: e.WorkReviewed | None = None
    landing: Landing | None = None
    landed: list[Landed] = field(default_factory=list)
    """Those that have not been undone, oldest first."""
    in_base: list[Work] = field(default_factory=list)
    """The parts that had landed when later work was sent back, so that its new base has them."""
    ended: e.LandingEnded | None = None
    """How the last landing ended."""
    merged: list[tuple[float, e.WorkMerged]] = field(default_factory=list)
    """The work that it took in from its sub-agents, with the time."""

    def landed_on(self, branch: str) -> list[Landed]:
        """An empty name stands for the working tree."""
        return [it for it in self.landed if it.branch == branch]

    def still_to_land(self, work: Work, branch: str) -> Work:
        return since(work, [it.planned.work for it in self.landed_on(branch)])


def since(work: Work, taken: list[Work]) -> Work:
    """Returns the part of the work that came after the last of it that was taken."""
    return Work(base=next((it.tree for it in taken[::-1] if it.base == work.base), work.base), tree=work.tree)
