"""These helpers validate budget limits, read how much is used, and notify sessions of a new limit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from eventstore.records import Amount, Envelope
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.listing import Info
from orchestrator.model.team import Budget, ModelConfig, Team
from orchestrator.queries.archive import Archive
from orchestrator.session.commands import COMMANDS, Resume, SetCap
from orchestrator.session.draft import caps
from orchestrator.verbs.connection import envelope


@dataclass(frozen=True)
class BudgetUse:
    name: str
    """`max-cost`, `budget`, or `budgets.NAME`."""
    pot: str
    """The budget's key in the store."""
    max_cost: float | None
    max_tokens: int | None
    max_time: float | None
    cost_usd: float
    tokens: int
    seconds: float


def use_of(archive: Archive, pot: str, budget: Budget) -> BudgetUse:
    cap, spent = archive.reader.budget(pot) or (caps(budget), Amount())
    return BudgetUse(pot.partition("/")[2], pot, *cap, spent.cost or 0, spent.tokens or 0, spent.seconds or 0)


def require_amount(value: float | None, field: str) -> None:
    if value is not None and not 0 < value < math.inf:
        raise BadInput("A limit is an amount above 0.", Remedy("check_option", field))


def require_prices(team: Team, agent: str, capped: bool) -> None:
    """Refuses a cost cap, from a flag (`capped`) or the file, over any model that has no price."""
    todo, seen = [(agent, capped or bool(team.budget and team.budget.max_cost))], set()
    while todo:
        if (step := todo.pop()) in seen:
            continue
        seen.add(step)
        own, inherited = team.agents[step[0]], step[1]
        covered = inherited or any(team.budgets[name].max_cost for name in own.budgets)
        todo += [(name, covered) for name in own.sub_agents] + [(name, inherited) for name in own.successors]
        for model in (each for choice in own.choices for each in (choice.model, choice.summariser)):
            if covered and _unpriced(model):
                raise BadInput(
                    f"A cost cap cannot be enforced, because {model.name} has no known price. "
                    "Give the model a `cost` in the agent file, or cap tokens."
                )


def _unpriced(model: ModelConfig) -> bool:
    # An address with a placeholder is known only when the call is made, and is refused then.
    if model.price or ("$" in (model.base_url or "") and not model.gateway):
        return False
    from orchestrator.providers.facts import catalogued

    return not model.hosted or model.external or catalogued(model)[1] is None


def cap_notifications(sessions: Iterable[Info], order: SetCap) -> list[Envelope]:
    """Returns commands that tell active sessions of a new cap, by which they size their reservations."""
    at_work = (info for info in sessions if info.status in ("running", "waiting"))
    # One that is running may be about to pause under the old cap, so each is resumed, paused or not.
    return [envelope(COMMANDS, info.session, each) for info in at_work for each in (order, Resume())]


def stopped_by(name: str, need: str | None, reason: str) -> bool:
    return need == "budget" and f"`{name}`" in reason
