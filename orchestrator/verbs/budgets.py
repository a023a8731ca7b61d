"""Seeing what budgets have left, and changing their caps."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from eventstore.records import Amount, Envelope
from orchestrator.batch.events import PREFIX
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Budget, Model, Team
from orchestrator.queries.archive import Archive, Info
from orchestrator.session.commands import COMMANDS, Resume, SetCap
from orchestrator.session.draft import caps
from orchestrator.session.state import State
from orchestrator.verbs.connection import Connection, envelope

_LIMITS = {"max_cost": "--max-cost", "max_tokens": "--max-tokens", "max_time": "--max-time"}


@dataclass(frozen=True)
class Use:
    name: str
    """`max-cost`, `budget`, or `budgets.NAME`."""
    pot: str
    max_cost: float | None
    max_tokens: int | None
    max_time: float | None
    cost_usd: float
    tokens: int
    seconds: float


def require_amount(value: float | None, flag: str) -> None:
    if value is not None and not 0 < value < math.inf:
        raise BadInput(f"{flag} takes an amount above 0.")


def require_prices(team: Team, agent: str, capped: bool) -> None:
    """Refuses a cost cap, from a flag (`capped`) or the file, over any model that has no price."""
    todo, seen = [(agent, capped or bool(team.budget and team.budget.max_cost))], set()
    while todo:
        if (step := todo.pop()) in seen:
            continue
        seen.add(step)
        own, inherited = team.agents[step[0]], step[1]
        covered = inherited or any(team.budgets[name].max_cost for name in own.budgets)
        todo += [(name, covered) for name in own.sub_agents] + [(name, inherited) for name in own.handoffs]
        for model in (each for choice in own.choices for each in (choice.model, choice.summariser)):
            if covered and _unpriced(model):
                raise BadInput(
                    f"A cost cap cannot hold, because {model.name} has no known price. "
                    "Give the model a `cost` in the agent file, or cap tokens."
                )


def _unpriced(model: Model) -> bool:
    # An address with a placeholder is known only when the call is made, and is refused then.
    if model.price or "$" in (model.base_url or ""):
        return False
    from orchestrator.providers.facts import catalogued

    return not model.token_key or model.external or catalogued(model)[1] is None


def family(archive: Archive, session: str) -> Iterator[Info]:
    """A session and all below it that have started."""
    yield archive.info(session)
    for listed in archive.reader.rows_under(session):
        yield from family(archive, listed.stream)


def use_of(archive: Archive, pot: str, budget: Budget) -> Use:
    cap, spent = archive.reader.budget(pot) or (caps(budget), Amount())
    return Use(pot.partition("/")[2], pot, *cap, spent.cost or 0, spent.tokens or 0, spent.seconds or 0)


def _root(archive: Archive, session: str) -> State:
    root = archive.state(archive.state(session).root)
    if not root.seq:
        raise BadInput(f"Session {session} has not started yet. Try again in a moment.")
    return root


def uses(archive: Archive, session: str) -> list[Use]:
    """Every budget of the tree that the session is in."""
    root = _root(archive, session)
    named = root.setup.team.budgets if root.setup.team else {}
    pots = {f"{root.id}/budgets.{name}": budget for name, budget in named.items()} | root.budgets
    return sorted((use_of(archive, *each) for each in pots.items()), key=lambda use: use.name)


def change(connection: Connection, session: str, budget: Budget, name: str | None = None) -> list[str]:
    """Sets the limits that are given, and resumes the sessions that were paused. Returns those."""
    from orchestrator.verbs import batches

    archive, env = connection.archive, connection.env_for(session)
    for limit, flag in _LIMITS.items():
        require_amount(getattr(budget, limit), flag)
    root, known = _root(archive, session), uses(archive, session)
    if not known:
        raise BadInput(
            f"Session {root.id} has no budget. Start one with --max-cost, or with `budget` in its agent file."
        )
    tree = list(family(archive, root.id))
    changes: dict[str, Budget] = {}
    for limit, value in budget.model_dump(exclude_none=True).items():
        use = _named(known, name) if name is not None else _meant(known, limit, tree)
        changes[use.pot] = changes.get(use.pot, Budget()).changed(Budget(**{limit: value}))
        if limit == "max_cost" and root.setup.team and not use.name.startswith("budgets."):
            require_prices(root.setup.team, root.setup.agent, True)
    envelopes: list[Envelope] = []
    paused: dict[str, Info] = {}
    for pot, wanted in changes.items():
        order, sharing = SetCap(pot=pot, budget=wanted), tree
        # A paused session applies a command at once. One in a long tool call would apply it late.
        keeper = next((info.session for info in tree if info.need == "budget"), root.id)
        if pot.startswith(PREFIX):
            keeper = pot.partition("/")[0]
        connection.apply([envelope(COMMANDS, keeper, order)], env)
        if pot.startswith(PREFIX):
            sharing = batches.at_work(archive, batches.load(archive, keeper))
        paused |= {info.session: info for info in sharing if info.need == "budget"}
        envelopes += announcements(sharing, order)
    connection.link.send(envelopes, env=env)
    return list(paused)


def announcements(sessions: Iterable[Info], order: SetCap) -> list[Envelope]:
    """Sessions reserve and size their replies by their caps, so those at work are told of a new one."""
    at_work = (info for info in sessions if info.status in ("running", "waiting"))
    # One that is running may be about to pause under the old cap, so each is resumed, paused or not.
    return [envelope(COMMANDS, info.session, each) for info in at_work for each in (order, Resume())]


def stopped_by(name: str, need: str | None, reason: str) -> bool:
    return need == "budget" and f"`{name}`" in reason


def _named(known: list[Use], name: str) -> Use:
    by_name = {use.name: use for use in known}
    if found := by_name.get(name) or by_name.get(f"budgets.{name}"):
        return found
    raise BadInput(f"There is no budget `{name}`. This session has: {', '.join(by_name)}.")


def _meant(known: list[Use], limit: str, tree: list[Info]) -> Use:
    """The budget that has this kind of limit or, of several, the one that paused the work."""
    found = [use for use in known if getattr(use, limit) is not None] or known
    found = [use for use in found if any(stopped_by(use.name, i.need, i.reason) for i in tree)] or found
    if len(found) > 1:
        names = ", ".join(use.name for use in found)
        raise BadInput(f"{_LIMITS[limit]} could mean several budgets: {names}. Choose one with --name.")
    return found[0]
