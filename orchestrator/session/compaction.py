"""This module decides when to trim or compact the context, whether to use a model, and when to give up.

`context/compaction` does the work of a compaction, and `runtime/compact.py` requests its summaries.
"""

from orchestrator.context import sizes
from orchestrator.context.compaction import summarise
from orchestrator.context.compaction.assemble import extractive
from orchestrator.context.compaction.limits import ineligible
from orchestrator.context.compaction.records import CannotShrink
from orchestrator.context.gauge import measure, must_compact, with_sizes
from orchestrator.context.trim import trim
from orchestrator.context.view import Context
from orchestrator.model.answers import ModelResponse
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.session import background_compaction, external, trials
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.commands import Compact
from orchestrator.session.draft import Draft
from orchestrator.session.ending import close
from orchestrator.session.retries import permanent_failure, retry_in
from orchestrator.session.state import State

MAX_OVERFLOWS = 3
_PLANS = 3
_USUAL_WINDOW = 200_000


def request(draft: Draft, command: Compact) -> None:
    if not command.force and (reason := ineligible(draft.context())):
        raise BadInput(reason, Remedy("force"))
    if command.use_model and draft.state.setup.team is None:
        raise BadInput("This session has no model to write a summary.", Remedy("no_model"))
    wishes, turn = command.model_dump(exclude={"force", "fingerprint"}), draft.state.turn
    open_to_keys = turn is None or (turn.paused and turn.paused.need == "key" and not turn.paused.own_keys)
    given = command.fingerprint if open_to_keys else None
    draft.record(e.CompactionStarted(reason="Asked for by the user.", fingerprint=given, **wishes))


def make_room(draft: Draft) -> None:
    """Trims before a request, and starts a compaction past the trigger. Past the window, one must succeed."""
    turn, agent = draft.state.turn, draft.state.agent
    assert turn
    if draft.state.chosen.model.external:
        _fit_hand_over(draft)
        return
    limits = {name: getattr(agent, name) for name in ("max_old_tool_call_tokens", "num_history_items")}
    whole = draft.context()
    if rewrite := trim(part := trials.trimmable(draft.state, whole), **limits):
        draft.record(e.ContextRewritten(rewrite=rewrite if part is whole else with_sizes(whole, rewrite)))
    if trials.keeps(draft.state):  # Nothing is compacted. The server says when the window is full.
        return
    if not (agent.session_compaction and must_compact(draft.context())):
        background_compaction.consider(draft)
        return
    gauge = measure(draft.context())
    must = gauge.window is not None and gauge.tokens >= gauge.window
    # A compaction that just failed would fail again, so continue while the context fits.
    if not turn.compacted and (must or not turn.stuck):
        reason = (
            f"The context reached {gauge.tokens:,} tokens, and compaction starts at {gauge.trigger or 0:,}."
        )
        draft.record(e.CompactionStarted(reason=reason, automatic=True))
    elif must:
        reason = f"{gauge.tokens:,} tokens do not fit the window of {gauge.window:,}. {turn.stuck}"
        close(draft, o.Ending("failed", reason))


def _fit_hand_over(draft: Draft) -> None:
    """Compacts history too large for one prompt to an external agent, which cannot compact that itself."""
    state = draft.state
    assert state.turn
    if state.turn.compacted or not state.agent.session_compaction:
        return
    room, news = (state.context().window or _USUAL_WINDOW) // 2, external.unseen(state)
    if len(news) > 1 and sizes.total(news, draft.facts.sizes) > room:
        reason = f"The history is too large to hand to {state.chosen.model.provider} whole."
        draft.record(e.CompactionStarted(reason=reason, automatic=True, budget=room))


def overflowed(draft: Draft, message: str) -> None:
    state, turn = draft.state, draft.state.turn
    assert turn
    if trials.keeps(state):
        draft.record(e.TrialCut(reason="What the trial was to keep no longer fits the context window."))
    elif not state.agent.session_compaction:
        reason = f"The context is too large ({message}), and session_compaction is off."
        close(draft, o.Ending("failed", reason, Remedy("compact", state.id)))
    elif turn.failures["overflow"] > MAX_OVERFLOWS or (turn.compacted and turn.stuck):
        reason = f"The context is too large even after compaction ({message}). {turn.stuck}"
        close(draft, o.Ending("failed", reason.strip()))
    else:
        # If the gauge did not predict the overflow it reads low, so the usual target would be too large.
        trusted = turn.failures["overflow"] == 1 and must_compact(draft.context())
        budget = None if trusted else measure(draft.context()).tokens // 2
        draft.record(e.CompactionStarted(reason=f"Overflow: {message}", automatic=True, budget=budget))


def uses_model(state: State) -> bool:
    assert state.compaction
    return state.compaction.started.use_model and not state.chosen.summariser.external


def summarised(draft: Draft, answered: o.ModelAnswered) -> None:
    state, (number, got, cost, _) = draft.state, answered
    if isinstance(got, ModelResponse):
        text = got.reply.text
        flaw = summarise.unusable(text, got.stop)
        draft.record(e.SummaryReceived(request=number, text=text, usage=got.usage, cost=cost, problem=flaw))
    else:
        request, ahead = state.requests.unanswered(number), number in state.requests.ahead
        work = (state.preparation and state.preparation.work) if ahead else state.compaction
        wait = retry_in(state, work.attempts[request.job or ""] + 1, got) if work and request else None
        draft.record(e.RequestFailed(request=number, failure=got, cost=cost, retry_in=wait, ahead=ahead))


def advance(draft: Draft, gathered: o.SummariesCollected) -> None:
    """Takes a compaction as far as it can go without another summary."""
    state, going = draft.state, draft.state.compaction
    assert going
    if gathered.veto is not None:
        draft.record(e.CompactionFailed(reason=gathered.veto, kind="vetoed"))
        return
    started, context = going.started, state.context_to_compact(draft.facts.sizes, gathered.shared)
    if not uses_model(state):
        _extract(draft, context, started.reason)
        return
    early = state.preparation.work.plan if state.preparation else None
    try:
        if early and going.plan is None and started.automatic and started.budget is None:
            plan = summarise.caught_up(early, context, started.reason)
            draft.record(e.CompactionPlanned(plan=plan, prepared=True))
        elif going.plan is None or (context.summariser_window != going.window and going.plans < _PLANS):
            plan = summarise.plan(
                context, reason=started.reason, instructions=started.instructions, budget=started.budget
            )
            paused = state.paused_compaction.plan if state.paused_compaction else None
            draft.record(e.CompactionPlanned(plan=plan, resumed=summarise.same_jobs(plan, paused)))
        elif problem := permanent_failure(state, going):
            _do_without_model(draft, context, problem, Remedy("no_model"))
        elif not summarise.jobs(going.plan, context, going.summaries):
            rewrite = summarise.finish(going.plan, context, going.summaries, gathered.prepared)
            draft.record(e.ContextRewritten(rewrite=rewrite))
    except CannotShrink as error:
        _do_without_model(draft, context, str(error))


def _do_without_model(draft: Draft, context: Context, problem: str, remedy: Remedy | None = None) -> None:
    """An automatic compaction falls back to extraction. A manual one fails, so that the user can choose."""
    assert draft.state.compaction
    started = draft.state.compaction.started
    if started.automatic:
        _extract(draft, context, f"{started.reason} No summary could be used: {problem}")
    else:
        draft.record(
            e.CompactionFailed(reason=f"{problem.rstrip('.')}. The context is unchanged.", remedy=remedy)
        )


def _extract(draft: Draft, context: Context, reason: str) -> None:
    assert draft.state.compaction
    started = draft.state.compaction.started
    # After an overflow the budget is a guess, which must not rule out a smaller gain.
    for budget in dict.fromkeys([started.budget, None] if started.automatic else [started.budget]):
        try:
            rewrite = extractive(context, reason=reason, budget=budget)
        except CannotShrink as error:
            problem = str(error)
        else:
            draft.record(e.ContextRewritten(rewrite=rewrite))
            return
    draft.record(e.CompactionFailed(reason=problem, kind="stuck"))


def abandon(draft: Draft, broke: o.EffectFailed) -> bool:
    """Fails the running compaction. Returns True if it was a manual one, which the turn survives."""
    if (going := draft.state.compaction) is None:
        return False
    _, reason, remedy = broke.how
    draft.record(e.CompactionFailed(reason=reason, kind="paused" if broke.need else "failed", remedy=remedy))
    return not going.started.automatic
