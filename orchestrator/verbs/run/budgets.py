"""These verbs show what a session's budgets have used, and change their limits."""

from eventstore.records import Envelope
from orchestrator.batch.events import PREFIX
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.listing import Info
from orchestrator.model.team import Budget
from orchestrator.queries.archive import Archive, not_started
from orchestrator.session.commands import COMMANDS, SetCap
from orchestrator.session.state import State
from orchestrator.verbs.blockers import blocker, family
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.run import batch_status
from orchestrator.verbs.run.caps import (
    BudgetUse,
    cap_notifications,
    require_amount,
    require_prices,
    stopped_by,
    use_of,
)
from orchestrator.verbs.run.follow import Result, follow, status_only
from orchestrator.verbs.run.sessions import WaitingWrite
from orchestrator.verbs.verb import Data, SessionRequest, SessionWrite, Update


def _root(archive: Archive, session: str) -> State:
    root = archive.state(archive.state(session).root)
    if not root.seq:
        raise not_started(session)
    return root


def uses(archive: Archive, session: str) -> list[BudgetUse]:
    """Returns every budget of the tree that the session is in."""
    root = _root(archive, session)
    named = root.setup.team.budgets if root.setup.team else {}
    budgets = {f"{root.id}/budgets.{name}": budget for name, budget in named.items()} | root.budgets
    return sorted((use_of(archive, *each) for each in budgets.items()), key=lambda use: use.name)


class Resumed(Update):
    sessions: int


class BudgetReport(Data):
    result: Result
    """The session's result or, if the change resumed any session, that of the root of its tree."""
    resumed: int = 0
    paused: str = ""
    """Why a budget has paused the session."""
    budgets: list[BudgetUse]


class ReadBudgets(SessionRequest, access="read"):
    def handle(self, connection: Connection) -> BudgetReport:
        archive, session = connection.archive, connection.archive.resolve(self.session)
        stopped = blocker(archive, session)
        return BudgetReport(
            result=status_only(archive, session),
            paused=stopped.reason if stopped and stopped.need == "budget" else "",
            budgets=uses(archive, session),
        )


class ChangeBudget(SessionWrite, WaitingWrite):
    """Sets the given limits, and resumes the sessions that they had paused."""

    limits: Budget
    name: str | None = None
    """The budget to change, if there are several."""

    def handle(self, connection: Connection) -> BudgetReport:
        archive, session = connection.archive, connection.archive.resolve(self.session)
        if not (resumed := _change(connection, session, self.limits, self.name)):
            return ReadBudgets(session=session).handle(connection)
        root = archive.state(session).root
        connection.tell(Resumed(sessions=len(resumed)))
        result = status_only(archive, root, "running") if self.detach else follow(connection, root, self.live)
        return BudgetReport(result=result, resumed=len(resumed), budgets=uses(archive, session))


def _change(connection: Connection, session: str, budget: Budget, name: str | None) -> list[str]:
    """Returns the sessions that were paused."""
    archive, env = connection.archive, connection.env_for(session)
    for limit, amount in budget:
        require_amount(amount, limit)
    root, known = _root(archive, session), uses(archive, session)
    if not known:
        raise BadInput(
            f"Session {root.id} has no budget.", "Give a new one a cost cap, or `budget` in its agent file."
        )
    tree = list(family(archive, root.id))
    changes: dict[str, Budget] = {}
    for limit, value in budget.model_dump(exclude_none=True).items():
        use = _by_name(known, name) if name is not None else _implied_budget(known, limit, tree)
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
            sharing = batch_status.running_sessions(archive, batch_status.load(archive, keeper))
        paused |= {info.session: info for info in sharing if info.need == "budget"}
        envelopes += cap_notifications(sharing, order)
    connection.link.send(envelopes, env=env)
    return list(paused)


def _by_name(known: list[BudgetUse], name: str) -> BudgetUse:
    by_name = {use.name: use for use in known}
    if found := by_name.get(name) or by_name.get(f"budgets.{name}"):
        return found
    raise BadInput(f"There is no budget `{name}`. This session has: {', '.join(by_name)}.")


def _implied_budget(known: list[BudgetUse], limit: str, tree: list[Info]) -> BudgetUse:
    """Returns the budget that has this kind of limit or, of several, the one that paused the work."""
    found = [use for use in known if vars(use)[limit] is not None] or known
    found = [use for use in found if any(stopped_by(use.name, i.need, i.reason) for i in tree)] or found
    if len(found) > 1:
        names = ", ".join(use.name for use in found)
        raise BadInput(f"That limit could mean several budgets: {names}.", Remedy("give_option", "name"))
    return found[0]
