"""This module decides when to write compaction summaries in the background, and when to discard them."""

from contextlib import suppress

from orchestrator.context.compaction import summarise
from orchestrator.context.compaction.records import CannotShrink, SummaryJob
from orchestrator.context.exchanges import is_pin
from orchestrator.context.gauge import will_compact_soon
from orchestrator.session import events as e
from orchestrator.session.draft import Draft
from orchestrator.session.retries import permanent_failure
from orchestrator.session.state import State

_STEPS = 16
"""How many steps early to start. A summary takes about as long as ten steps."""
_FIRST_STEPS = 2
"""The same before a turn's first reply, which may also be its last."""


def consider(draft: Draft) -> None:
    """Starts background summaries near the trigger. It estimates from bytes, to avoid the tokenizer."""
    state, turn = draft.state, draft.state.turn
    assert turn
    if state.preparation or turn.stuck or not _wanted(state):
        return
    context = state.context()
    if will_compact_soon(context, _STEPS if turn.replies else _FIRST_STEPS):
        with suppress(CannotShrink):
            plan = summarise.plan(context, reason="The context is close to its trigger.", ahead=True)
            if plan.cuts:
                draft.record(e.PreparationStarted(plan=plan))


def _wanted(state: State) -> bool:
    agent, chosen = state.agent, state.chosen
    external = chosen.model.external or chosen.summariser.external
    vetoable = agent.hooked("pre_compact", "before_compaction")
    return agent.session_compaction and agent.background_compaction and not (external or vetoable)


def owed(state: State, now: float) -> list[SummaryJob]:
    """Returns the summaries to request now. Any that fail for good are left to the compaction itself."""
    early = state.preparation
    if early is None or early.asked or now < early.retry_at or not _wanted(state):
        return []
    if permanent_failure(state, early.work):
        return []
    assert early.work.plan
    return summarise.jobs(early.work.plan, state.context(), early.work.summaries)


def review(draft: Draft) -> None:
    """Discards background summaries that no longer match the context. It runs after every decision."""
    state, early = draft.state, draft.state.preparation
    if early is None:
        return
    refs = [entry.ref for entry in state.view if not is_pin(entry.item)]
    if refs[: len(early.covered)] != early.covered:
        draft.record(e.PreparationDropped(reason="The context no longer starts with what was summarised."))
    elif state.context().summariser_window != early.work.window:
        draft.record(e.PreparationDropped(reason="The summariser has another window now."))
