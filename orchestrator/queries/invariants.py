"""Checks that each event in a session's log may follow the ones before it."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.context.view import Rewrite, rewritten
from orchestrator.model.items import Entry, Message, Reply, ToolResult
from orchestrator.session import events as e
from orchestrator.session.state import State


def violation(state: State, event: e.Event) -> str | None:
    """Returns why `event` cannot follow `state`, as a phrase that follows "Event N", or None."""
    if isinstance(event, e.SessionStarted) != (state.seq == 0):
        return "starts the session a second time" if state.seq else "comes before the session started"
    match event:
        case e.RequestSent():
            if event.number != state.requests.sent + 1:
                return f"is request {event.number}, where request {state.requests.sent + 1} was due"
            if event.ahead and state.preparation is None:
                return "asks for a background summary, but no background compaction is running"
            return _unfinished(state) if event.job is None else None
        case e.ReplyReceived() | e.SummaryReceived() | e.RequestFailed():
            return _outcome(state, event)
        case e.ToolStarted() | e.ToolDeclined() | e.ApprovalRequested() | e.ApprovalAnswered():
            return _unknown_call(state, event.call)
        case e.WaitStarted() | e.WaitEnded():
            return _unknown_call(state, event.call)
        case e.ToolFinished():
            return _unknown_call(state, event.result.call)
        case e.MessageAdded() | e.ItemImported() | e.CompactionStarted() | e.TurnEnded():
            return _unfinished(state)
        case e.ContextRewritten():
            # Another tool's rewrites are recorded as they happened, whatever they did.
            return _unfinished(state) or (_rewrite(state.view, event.rewrite) if event.key is None else None)
        case e.RewriteUndone():
            if not state.conversation.undo_points or state.conversation.undo_points[-1].seq != event.seq:
                return f"undoes event {event.seq}, which is not the latest rewrite"
            return _unfinished(state)
        case e.ContextAdopted() | e.RewindStarted():
            return _unfinished(state)
        case e.CheckpointTaken() if state.files.open:
            return "comes before the changes since the previous checkpoint were recorded"
    return None


def _unfinished(state: State) -> str | None:
    if state.calls:
        return f"comes inside a round, while tool call {next(iter(state.calls))} has no result"
    for request in state.requests.open.values():
        if request.job is None:
            return f"comes while request {request.number} has no outcome"
    return None


def _unknown_call(state: State, call: str) -> str | None:
    return None if call in state.calls else f"is about tool call {call}, which is not open"


def _outcome(state: State, event: e.ReplyReceived | e.SummaryReceived | e.RequestFailed) -> str | None:
    request = state.requests.unanswered(event.request)
    if request is None:
        past = "has an outcome already" if 0 < event.request <= state.requests.sent else "was never sent"
        return f"answers request {event.request}, which {past}"
    if isinstance(event, e.ReplyReceived if request.job is not None else e.SummaryReceived):
        return f"is the wrong kind of answer to request {event.request}"
    if event.cost is not None and not event.cost >= 0:
        return f"costs {event.cost}, and cost never falls"
    return None


def _rewrite(view: Sequence[Entry], rewrite: Rewrite) -> str | None:
    held = {entry.ref: entry.item for entry in view}
    touched = (*rewrite.drop, *(change.ref for change in rewrite.replace))
    for ref in touched:
        if (item := held.get(ref)) is None:
            return f"rewrites {ref}, which is not in the context"
        if isinstance(item, Message) and item.origin == "pin" and rewrite.kind in ("compaction", "trim"):
            return f"takes out the pinned message {ref}"
    if rewrite.kind == "compaction" and rewrite.drop and rewrite.briefing is None:
        return "drops items that no briefing covers"
    if split := _unpaired(rewritten(view, rewrite, "")) - _unpaired(view):
        return f"separates tool call {next(iter(split))} from its result"
    return None


def _unpaired(view: Sequence[Entry]) -> Counter[str]:
    """Counts calls with no result right after their reply, and results with no call."""
    unpaired: Counter[str] = Counter()
    waiting: list[str] = []
    for entry in view:
        item = entry.item
        if not isinstance(item, ToolResult):
            unpaired.update(waiting)
            waiting = [call.id for call in item.calls] if isinstance(item, Reply) else []
        elif item.call in waiting:
            waiting.remove(item.call)
        else:
            unpaired[item.call] += 1
    unpaired.update(waiting)
    return unpaired
