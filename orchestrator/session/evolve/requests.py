"""This module applies a model request, and its reply or failure, to a session's state."""

from orchestrator.context.view import TokenCount
from orchestrator.session import events as e
from orchestrator.session.evolve.compaction import summary_failed
from orchestrator.session.evolve.conversation import append
from orchestrator.session.evolve.spending import close_request
from orchestrator.session.state import SHORT_BACKOFF, OpenCall, OpenRequest, State


def request_sent(state: State, event: e.RequestSent, at: float) -> None:
    request = OpenRequest(event.number, event.model, event.sha256, event.job, at, state.view, len(state.view))
    state.requests.sent = event.number
    if event.ahead:
        assert state.preparation
        state.requests.ahead[event.number] = request
        state.preparation.asked.add(event.number)
        return
    state.requests.retry, state.requests.retry_at, state.requests.open[event.number] = None, 0, request
    if event.job is None:
        state.requests.last_step = request


def reply_received(state: State, event: e.ReplyReceived, at: float) -> None:
    request, turn = close_request(state, event.request, event.usage, event.cost, at), state.turn
    assert turn
    state.spending.unpriced |= event.cost is None
    if event.usage and event.usage.context and not event.warning:
        prompt = state.prompting.frozen.prompt if state.prompting.frozen else None
        state.prompting.reading = TokenCount(prompt, request.entries, request.length, event.usage)
    append(state, event.reply)
    calls = event.reply.calls
    state.calls = {call.id: OpenCall(call) for call in calls}
    state.conversation.reply = event.reply.text
    state.conversation.reply_seq = state.output_seq = state.seq
    same = tuple((call.name, call.arguments) for call in calls)
    turn.repeats = turn.repeats + 1 if same and same == turn.last_calls else 1
    turn.replies, turn.last_calls, turn.compacted, turn.woken = turn.replies + 1, same, False, False
    if event.stop == "window":
        turn.failures["overflow"] += 1
    elif event.stop == "pause" or (event.stop == "length" and calls):
        turn.failures["unfinished"] += 1
    elif turn.failures:
        turn.failures.clear()
    if event.stop in ("refusal", "schema") or not (calls or event.stop in ("pause", "window")):
        turn.final = event.stop


def request_failed(state: State, event: e.RequestFailed, at: float) -> None:
    failure = event.failure
    lost = failure.kind == "lost"
    if (asked := state.requests.unanswered(event.request)) and asked.job is not None:
        summary_failed(state, event, asked.job, at)
    # A lost request is not counted as working time: the engine may have been down all night.
    request = close_request(state, event.request, failure.usage, event.cost, None if lost else at)
    longest = (state.requests.retry and state.requests.retry.retry_in) or 0
    if event.retry_in is not None and not event.ahead and event.retry_in >= longest:
        state.requests.retry = event
        state.requests.retry_at = at + event.retry_in if event.retry_in > SHORT_BACKOFF else 0
    if failure.window:
        state.prompting.learned_windows[request.model] = failure.window
    if failure.correction:
        known = state.prompting.corrections
        known[request.model] = known.get(request.model, {}) | failure.correction
        state.prompting.stale |= request.job is None
    if request.job is None and state.turn:
        state.turn.failures[failure.kind] += 1
