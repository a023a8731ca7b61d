"""What a model's answer or failure means for the turn, and how a turn ends."""

import shlex
from typing import NamedTuple

from orchestrator.context.gauge import crowded, measure
from orchestrator.context.trim import trim
from orchestrator.context.view import Rewrite
from orchestrator.model.answers import Answer, Failure
from orchestrator.model.errors import Remedy
from orchestrator.model.items import Call, Reply
from orchestrator.model.tools import Output
from orchestrator.session import events as e
from orchestrator.session.commands import Interrupt, Report
from orchestrator.session.draft import Draft
from orchestrator.session.results import answer, refuse_all
from orchestrator.session.state import State
from orchestrator.session.team import labelled

MAX_OVERFLOWS = 3
MAX_UNFINISHED = 5
MAX_WAIT = 120.0
UNKNOWN = "Outcome unknown: {}. It may have taken effect, in whole or in part. Check before you run it again."


class Ending(NamedTuple):
    outcome: e.Outcome
    reason: str = ""
    remedy: Remedy | None = None


def backoff(attempt: int, failure: Failure) -> float:
    """Seconds before the next try. A server's own figure is obeyed only up to a limit."""
    return (
        min(MAX_WAIT, max(0, failure.retry_after))
        if failure.retry_after is not None
        else min(30, 2.0**attempt / 4)
    )


def ending(state: State) -> Ending | None:
    """How the turn ends, if it may not make another request."""
    turn, agent = state.turn, state.agent
    assert turn
    match turn.final:
        case "refusal":
            return Ending("failed", "The model refused to go on. Reword the request, or try another model.")
        case "schema":
            return Ending("failed", "The model could not meet the structured_output schema.")
        case "length":
            reason = "The reply was cut off at max_tokens. Raise it in the agent file, or ask for the rest."
            return Ending("done" if state.conversation.reply.strip() else "failed", reason)
        case "end" | "tools":
            return Ending("done")
    if 0 < agent.max_iterations <= turn.replies:
        return Ending("failed", f"Stopped at max_iterations ({turn.replies}). Send a message to go on.")
    if 0 < agent.max_consecutive_tool_calls <= turn.repeats and turn.last_calls:
        reason = f"Stopped at max_consecutive_tool_calls: the same call came {turn.repeats} times in a row."
        return Ending("failed", reason)
    if turn.failures["unfinished"] >= MAX_UNFINISHED:
        return Ending("failed", f"{MAX_UNFINISHED} replies in a row were left unfinished. Raise max_tokens.")
    return None


def make_room(draft: Draft) -> Ending | None:
    """Before each request: trims, and starts a compaction if the context is still too full."""
    state = draft.state
    turn, agent = state.turn, state.agent
    assert turn
    limits = {name: getattr(agent, name) for name in ("max_old_tool_call_tokens", "num_history_items")}
    if rewrite := trim(draft.context(), **limits):
        draft.record(e.ContextRewritten(rewrite=rewrite))
    if not (agent.session_compaction and crowded(draft.context())):
        return None
    gauge = measure(draft.context())
    fits = gauge.window is None or gauge.tokens < gauge.window
    # What could not shrink a moment ago cannot now, so go on while there is room.
    if not turn.compacted and not (turn.stuck and fits):
        reason = (
            f"The context reached {gauge.tokens:,} tokens, and compaction starts at {gauge.trigger or 0:,}."
        )
        draft.record(e.CompactionStarted(reason=reason, automatic=True))
    elif not fits:
        return Ending(
            "failed", f"{gauge.tokens:,} tokens do not fit the window of {gauge.window:,}. {turn.stuck}"
        )
    return None


def replied(draft: Draft, request: int, got: Answer, cost: float | None, warning: str) -> Ending | None:
    reply = _with_distinct_ids(got.reply)
    draft.record(
        e.ReplyReceived(
            request=request, reply=reply, stop=got.stop, usage=got.usage, cost=cost, warning=warning
        )
    )
    if got.stop in ("length", "window"):
        refuse_all(
            draft, "Not run: your reply was cut off, so the arguments may be incomplete. Do less at once."
        )
    elif got.stop in ("refusal", "schema"):
        refuse_all(draft, "Not run: the reply was stopped.")
    return _overflowed(draft, "The window filled during a reply.") if got.stop == "window" else None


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


def failed(draft: Draft, request: int, failure: Failure, cost: float | None) -> Ending | float | None:
    """Returns how the turn ends, or the seconds to wait before it goes on."""
    state = draft.state
    turn, model = state.turn, state.chosen.model
    assert turn
    attempt = turn.failures["transient"] + turn.failures["rate_limit"] + 1
    again = failure.kind in ("transient", "rate_limit") and attempt <= state.agent.retries
    wait = backoff(attempt, failure) if again else None
    draft.record(e.RequestFailed(request=request, failure=failure, cost=cost, retry_in=wait))
    if again:
        return wait
    if failure.kind == "overflow":
        return _overflowed(draft, failure.message)
    if failure.kind == "thinking" and turn.failures["thinking"] == 1:
        rewrite = Rewrite(kind="thinking", reason="The server refused an earlier thinking block.")
        draft.record(e.ContextRewritten(rewrite=rewrite))
    elif state.prompting.choice + 1 < len(state.agent.choices):
        draft.record(e.SessionChanged(choice=state.prompting.choice + 1))
    elif failure.kind == "auth" and model.token_key:
        reason = f"{model.name} refused the key in {model.token_key}: {failure.message}"
        draft.record(e.TurnPaused(need="key", reason=reason))
    else:
        tries = f" after {attempt} tries" if attempt > 1 else ""
        return Ending("failed", f"{model.name} failed{tries}: {failure.message}")
    return None


def _overflowed(draft: Draft, message: str) -> Ending | None:
    state = draft.state
    turn = state.turn
    assert turn
    if not state.agent.session_compaction:
        remedy = f"session_compaction is off. Run `segue compact {state.id}`, then send a message."
        return Ending("failed", f"The context is too large ({message}), and {remedy}")
    if turn.failures["overflow"] > MAX_OVERFLOWS or (turn.compacted and turn.stuck):
        return Ending(
            "failed", f"The context is too large even after compaction ({message}). {turn.stuck}".strip()
        )
    # If the gauge saw no trouble, it reads low, so the usual target would not be small enough.
    context = draft.context()
    trusted = turn.failures["overflow"] == 1 and crowded(context)
    budget = None if trusted else measure(context).tokens // 2
    draft.record(e.CompactionStarted(reason=f"Overflow: {message}", automatic=True, budget=budget))
    return None


def lose_requests(draft: Draft, message: str) -> None:
    for number in list(draft.state.requests.open):
        draft.record(e.RequestFailed(request=number, failure=Failure(kind="lost", message=message)))


def halt(draft: Draft, reason: str) -> None:
    """Closes whatever is open, which leaves the session at a safe point."""
    state = draft.state
    lose_requests(draft, reason)
    if state.compaction:
        draft.record(e.CompactionFailed(reason=reason))
    for call in list(state.calls.values()):
        if call.stage == "running":
            text = UNKNOWN.format(f"the tool was stopped while it ran ({reason.rstrip('.')})")
        else:
            text = reason if call.waits_for else f"Not run. {reason}"
        reports = [
            labelled(state, state.family.reports[child])
            for child in call.waits_for
            if child in state.family.reports
        ]
        answer(draft, call.call, Output("\n\n".join([*reports, text]), error=True))
        for child in call.waits_for:
            if child not in state.family.reports:
                draft.post(child, Interrupt(reason="Its parent was interrupted."))


def end(draft: Draft, how: Ending, patch: bytes = b"", patch_file: str = "") -> None:
    state = draft.state
    listener = state.family.owes_report and (state.setup.parent or state.setup.batch)
    parts = [state.conversation.reply, how.reason]
    if patch and state.setup.parent:
        apply = f"`git apply {shlex.quote(patch_file)}` at the top of your repository applies them"
        parts.append(f"Changes in its worktree, not yet in yours. {apply}:\n{patch.decode(errors='replace')}")
    blob = draft.keep(patch) if patch else None
    draft.record(e.TurnEnded(outcome=how.outcome, reason=how.reason, remedy=how.remedy, patch=blob))
    if listener:
        report = "\n\n".join(filter(str.strip, parts)) or "(no reply)"
        told = Report(child=state.id, outcome=how.outcome, report=report, reason=how.reason, patch=blob)
        draft.post(listener, told)
