"""What every model call needs first: a key, an address and room in its budgets."""

from eventstore.ledger import Refusal
from eventstore.records import Amount
from orchestrator.config.expand import expand
from orchestrator.config.spec import Model
from orchestrator.context.items import ModelFacts
from orchestrator.effects.desk import Blocked, Desk
from orchestrator.errors import BadInput
from orchestrator.ports import Ticket
from orchestrator.providers.price import worst_case
from orchestrator.session.draft import caps

BUDGET_POLL = 0.25
"""Seconds between tries while other sessions' reservations fill a budget."""


def reach(desk: Desk, model: Model) -> tuple[Model, str | None]:
    """The model with its address filled in, and its key."""
    key = desk.env.get(model.token_key, "").strip() if model.token_key else None
    if key == "":
        raise Blocked("key", f"{model.name} needs a key in {model.token_key}, which is not set.")
    if model.base_url and "$" in model.base_url:
        try:
            model = model.model_copy(update={"base_url": expand(model.base_url, desk.env)})
        except BadInput as error:
            raise Blocked("key", str(error)) from None
    return model, key


def ticket(desk: Desk, model: Model) -> Ticket:
    limits = (model.requests_per_minute, desk.state.setup.requests_per_minute)
    return Ticket(model.endpoint, min(filter(None, limits), default=None))


async def reserve(desk: Desk, facts: ModelFacts, input_tokens: int) -> bool:
    """Holds the next request's worst case. False means that other calls must settle first."""
    state, journal = desk.state, desk.journal
    # The last call's hold is released by the commit that records its cost.
    await journal.commit()
    need = Amount(worst_case(input_tokens, facts.max_tokens, facts.price), input_tokens + facts.max_tokens)
    pots = {name: caps(budget) for name, budget in state.pots.items()}
    refusal = await journal.store.reserve(state.id, journal.epoch, state.requests + 1, pots, need)
    if refusal is None or refusal.kind == "wait":
        return refusal is None
    if refusal.kind == "unpriced":
        raise BadInput(
            f"A cost cap cannot hold, because {facts.model.name} has no known price. "
            "Give the model a `cost` in the agent file, or cap tokens."
        )
    raise Blocked("budget", _explain(refusal, need))


def _explain(refusal: Refusal, need: Amount) -> str:
    name, cap, spent = refusal.pot.partition("/")[2], refusal.cap, refusal.spent
    match refusal.limit:
        case "cost":
            used = f"${spent:.4f} of ${cap:g} is spent, and the next call could cost ${need.cost:.4f}"
        case "tokens":
            used = (
                f"{spent:,.0f} of {cap:,.0f} tokens are spent, and the next call could take {need.tokens:,}"
            )
        case "seconds":
            used = f"{spent:,.0f} of {cap:,.0f} seconds of work are spent"
    return f"The cap `{name}` is reached: {used}."
