"""This module gets what a model request needs first: credentials, a rate-limit slot and budget."""

import math
from collections.abc import Collection

from eventstore.records import Amount, BudgetRefusal
from orchestrator.config.tuning import corrected, thinking_tokens
from orchestrator.model.errors import BadInput
from orchestrator.model.firing import firing_of
from orchestrator.model.items import ModelFacts
from orchestrator.model.ports import Ticket
from orchestrator.model.team import Budget, ModelConfig
from orchestrator.providers.price import worst_case
from orchestrator.runtime.active import ActiveSession, Blocked
from orchestrator.runtime.batch_slots import stepping_aside
from orchestrator.session.commands import firing_report
from orchestrator.session.draft import caps

BUDGET_POLL = 0.25
"""Seconds between tries while other sessions' reservations fill a budget."""
_REPLY_SHARE = 1 / 8
_LEAST_REPLY = 512


def credentials(active: ActiveSession, model: ModelConfig) -> tuple[ModelConfig, str | None]:
    """Returns the model with its URL's placeholders filled in, and its API key."""
    try:
        return active.provider.credentials(model, active.env)
    except BadInput as error:
        raise Blocked("key", str(error)) from None


async def describe(active: ActiveSession, model: ModelConfig) -> ModelFacts:
    model = corrected(model, active.state.prompting.corrections.get(model.name, {}))
    facts = await active.provider.describe(*credentials(active, model))
    # The stored URL keeps its placeholders, since their values may be secret.
    return facts.model_copy(update={"model": model})


def ticket(active: ActiveSession, model: ModelConfig) -> Ticket:
    limits = (model.requests_per_minute, active.state.setup.requests_per_minute)
    return Ticket(model.endpoint, min(filter(None, limits), default=None))


async def wait_for_rate_limit(active: ActiveSession, model: ModelConfig) -> Ticket:
    """Waits for a slot under the rate limit. Returns the ticket to commit the request with."""
    wanted, free = ticket(active, model), Ticket(model.endpoint, None)
    while wanted.per_minute:
        [delay] = await active.journal.commit([wanted])
        await active.idle(delay)
        # After a 429 during the wait it queues again, or all waiting sessions would send at once.
        if not delay or not any(await active.journal.commit([free])):
            break
    return free


def within_budgets(facts: ModelFacts, budgets: Collection[Budget]) -> ModelFacts:
    """Lowers the default `max_tokens`, whose worst-case cost could otherwise exceed a whole budget."""
    if facts.model.max_tokens:
        return facts
    price = facts.price.output / 1e6 if facts.price else 0
    buys = [budget.max_tokens or math.inf for budget in budgets]
    buys += [budget.max_cost / price for budget in budgets if budget.max_cost and price]
    room = max(min(buys, default=math.inf) * _REPLY_SHARE, thinking_tokens(facts.model) + _LEAST_REPLY)
    return facts.model_copy(update={"max_tokens": int(room)}) if room < facts.max_tokens else facts


def _need(facts: ModelFacts, input_tokens: int) -> Amount:
    return Amount(worst_case(input_tokens, facts.max_tokens, facts.price), input_tokens + facts.max_tokens)


async def hold(active: ActiveSession, facts: ModelFacts, input_tokens: int) -> BudgetRefusal | None:
    """Reserves the next request's worst-case cost. Returns the refusal if a budget has no room."""
    state, journal = active.state, active.journal
    # The commit that records the last request's cost releases its reservation.
    await journal.commit()
    need = _need(facts, input_tokens)
    limits = {name: caps(budget) for name, budget in state.budgets.items()}
    return await journal.store.reserve(state.id, journal.epoch, state.requests.sent + 1, limits, need)


async def reserve(active: ActiveSession, facts: ModelFacts, input_tokens: int) -> bool:
    """Like `hold`, but raises if a budget is used up. Returns False if other requests must end first."""
    refusal = await hold(active, facts, input_tokens)
    if refusal is None:
        return True
    if refusal.kind == "wait":
        await active.idle(refusal.retry_in)
        return False
    if refusal.kind == "unpriced":
        raise BadInput(
            f"A cost cap cannot be enforced, because {facts.model.name} has no known price. "
            "Give the model a `cost` in the agent file, or cap tokens."
        )
    if firing := firing_of(refusal.budget):
        report = firing_report(firing.stream, firing.number, "failed", "It reached its spending cap.")
        active.journal.unsaved.envelopes.append(report)
    else:
        active.journal.unsaved.envelopes += stepping_aside(active.state, unless=refusal.budget)
    raise Blocked("budget", _explain(refusal, _need(facts, input_tokens), facts))


def _explain(refusal: BudgetRefusal, need: Amount, facts: ModelFacts) -> str:
    name, cap, spent = refusal.budget.partition("/")[2], refusal.cap, refusal.spent
    match refusal.limit:
        case "cost":
            used = f"${spent:.4f} of ${cap:g} is spent, and the next call could cost ${need.cost:.4f}"
        case "tokens":
            used = (
                f"{spent:,.0f} of {cap:,.0f} tokens are spent, and the next call could take {need.tokens:,}"
            )
        case "seconds":
            used = f"{spent:,.0f} of {cap:,.0f} seconds of work are spent"
    if not spent:
        used += f", with a reply of max_tokens ({facts.max_tokens:,})"
    return f"The cap `{name}` is {'reached' if spent else 'too low for one call'}: {used}."
