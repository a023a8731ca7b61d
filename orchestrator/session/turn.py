"""This module decides what follows a model's reply or failure: continue, retry, fall back, pause or fail."""

from orchestrator.context import refusals
from orchestrator.context.view import Rewrite
from orchestrator.model.answers import Failure, ModelResponse, Stop
from orchestrator.model.items import Call, Reply, ToolResult
from orchestrator.session import compaction, trials
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.draft import Draft
from orchestrator.session.ending import close, halt, lose_requests, stalled
from orchestrator.session.results import refuse_all
from orchestrator.session.retries import FEW_RETRIES, retry_in
from orchestrator.session.team import force_handoff

MAX_STOPS = 20
"""The most prompts to an external agent, in one turn, that may end at a denied call."""
_TOLD_AFTER = 3
_STOPS: dict[str, Stop] = {"end_turn": "end", "refusal": "refusal", "cancelled": "pause"}
_CUT_OFF = "Not run: your reply was cut off, so the arguments may be incomplete. Do less at once."
_ASK_AGAIN = {
    "empty": "Your reply was empty. Go on, or say that you have finished.",
    "malformed": (
        "Your reply was dropped and nothing ran: its tool call was malformed, or written as text. "
        "Make the call through the tool-calling interface. "
        "If it was only an example, put it in a code block and explain it below."
    ),
}
_LIMITS = {"max_tokens": "its limit on tokens", "max_turn_requests": "its limit on requests"}


def ready(draft: Draft) -> None:
    state, prompting = draft.state, draft.state.prompting
    assert state.turn
    while trials.steer(draft):
        pass
    # A fallback model gets at least the step that it was chosen for, however short the cooldown.
    fresh = state.turn.failures or prompting.choice_seq > state.conversation.reply_seq
    if prompting.choice and not fresh and draft.facts.now - prompting.choice_since > state.agent.cooldown:
        draft.record(e.SessionChanged(choice=0))
        return
    times, tool = stalled(state)
    if times >= _TOLD_AFTER and isinstance(state.history[-1].item, ToolResult):
        told = (
            f"The same call of {tool} has now failed {times} times with the same result. Do something else, "
            "or say what is in your way. If it keeps failing, you will be stopped."
        )
        draft.notify(told)
    compaction.make_room(draft)


def answered(draft: Draft, outcome: o.ModelAnswered) -> None:
    request, got, cost, warning = outcome
    if request in draft.state.requests.ahead or draft.state.requests.open[request].job is not None:
        compaction.summarised(draft, outcome)
    elif isinstance(got, Failure):
        _failed(draft, request, got, cost)
    elif failure := _no_answer(got):
        _failed(draft, request, failure, cost)
    else:
        _replied(draft, request, got, cost, warning)


def _no_answer(got: ModelResponse) -> Failure | None:
    """Treats a refusal or an empty reply as a failure. It is charged, but not added to the conversation."""
    if got.stop == "refusal":
        message = " ".join(filter(None, (got.detail, got.reply.text.strip()))) or "It gave no reason."
        return Failure(kind="refusal", message=message, usage=got.usage)
    if got.stop == "end" and not got.reply.text.strip():
        return Failure(kind="empty", message="The reply was empty.", usage=got.usage)
    return None


def _replied(draft: Draft, request: int, got: ModelResponse, cost: float | None, warning: str) -> None:
    reply = _with_distinct_ids(got.reply)
    draft.record(
        e.ReplyReceived(
            request=request, reply=reply, stop=got.stop, usage=got.usage, cost=cost, warning=warning
        )
    )
    if got.stop in ("length", "window"):
        refuse_all(draft, _CUT_OFF)
    elif got.stop == "schema":
        refuse_all(draft, "Not run: the reply was stopped.")
    if got.stop == "window":
        compaction.overflowed(draft, "The window filled during a reply.")
    force_handoff(draft)


def _with_distinct_ids(reply: Reply) -> Reply:
    calls = reply.calls
    if len({call.id for call in calls}) == len(calls):
        return reply
    return Reply(
        blocks=tuple(
            block.model_copy(update={"id": f"{block.id}_{n}"}) if isinstance(block, Call) else block
            for n, block in enumerate(reply.blocks)
        )
    )


def _failed(draft: Draft, request: int, failure: Failure, cost: float | None) -> None:
    state = draft.state
    turn, model = state.turn, state.chosen.model
    assert turn
    alike = (failure.kind,) if failure.kind in FEW_RETRIES else ("transient", "rate_limit")
    attempt = sum(turn.failures[kind] for kind in alike) + 1
    wait = None if failure.kind == "lost" else retry_in(state, attempt, failure)
    draft.record(e.RequestFailed(request=request, failure=failure, cost=cost, retry_in=wait))
    if wait is not None:
        if failure.kind in _ASK_AGAIN and attempt == 1:
            draft.notify(_ASK_AGAIN[failure.kind])
        return
    if failure.kind == "overflow":
        compaction.overflowed(draft, failure.message)
    elif failure.kind == "thinking" and turn.failures["thinking"] == 1:
        rewrite = Rewrite(kind="thinking", reason="The server refused an earlier thinking block.")
        draft.record(e.ContextRewritten(rewrite=rewrite))
    elif failure.kind == "item" and (lighter := refusals.refused_item(draft.context(), failure)):
        draft.record(e.ContextRewritten(rewrite=lighter))
    elif state.prompting.choice + 1 < len(state.agent.choices):
        draft.record(e.SessionChanged(choice=state.prompting.choice + 1))
    elif failure.kind == "auth" and model.token_key:
        reason = f"{model.name} refused the key in {model.token_key}: {failure.message}"
        draft.record(e.TurnPaused(need="key", reason=reason))
    elif failure.kind == "spend_limit":
        reason = f"The account behind {model.name} is at its spending limit or quota: {failure.message}"
        draft.record(e.TurnPaused(need="credit", reason=reason))
    elif failure.kind == "refusal":
        _refused(draft, f"{model.name} refused to go on: {failure.message.rstrip('.')}.")
    else:
        tries = f" after {attempt} tries" if attempt > 1 else ""
        close(draft, o.Ending("failed", f"{model.name} failed{tries}: {failure.message}"))


def _refused(draft: Draft, reason: str) -> None:
    """Removes the refused content, since every later request that had it would be refused too."""
    if lighter := refusals.refused_turn(draft.context()):
        draft.record(e.ContextRewritten(rewrite=lighter))
        reason += " What it refused is set aside, and will not be sent again."
    close(draft, o.Ending("failed", f"{reason} Reword the request, or try another model."))


def external_replied(draft: Draft, said: o.ExternalReplied) -> None:
    turn, name = draft.state.turn, draft.state.chosen.model.provider
    assert turn
    stop = "tools" if said.stop is None else _STOPS.get(said.stop, "length")
    draft.record(e.ReplyReceived(ongoing=said.stop is None, **said._replace(stop=stop)._asdict()))
    if said.stop in _LIMITS:
        close(draft, o.Ending("failed", f"{name} stopped at {_LIMITS[said.stop]}. Send a message to go on."))
    elif stop == "pause" and turn.failures["stopped"] >= MAX_STOPS:
        close(draft, o.Ending("failed", f"{name} stopped at {MAX_STOPS} denied calls in one turn."))
    force_handoff(draft)


def effect_failed(draft: Draft, outcome: o.EffectFailed) -> None:
    reason = outcome.how.reason
    lose_requests(draft, reason, background=False)
    if compaction.abandon(draft, outcome):
        return
    own_keys = bool(outcome.how.remedy and outcome.how.remedy.action == "give_keys")
    if outcome.need and (draft.state.safe or own_keys):
        draft.record(e.TurnPaused(need=outcome.need, reason=reason, own_keys=own_keys))
    else:
        halt(draft, reason)
        close(draft, outcome.how)
