"""This module finds the user messages that hooks must check, and records whether each was blocked."""

from orchestrator.context.exchanges import latest_reply
from orchestrator.context.refusals import blocked_message
from orchestrator.model.items import Message, Ref, ToolResult
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.draft import Draft
from orchestrator.session.ending import close
from orchestrator.session.state import State


def unchecked_messages(state: State) -> list[tuple[Ref, str, bool]]:
    """Returns each message's ref, its text, and whether it came in the middle of a turn."""
    latest = latest_reply(state.view)
    unread = state.view[latest:] if latest < len(state.view) else state.view
    at_work = any(isinstance(entry.item, ToolResult) for entry in unread)
    return [
        (entry.ref, entry.item.text, at_work)
        for entry in unread
        if isinstance(entry.item, Message) and entry.item.origin == "user"
        if entry.ref not in state.conversation.vetted
    ]


def record_hook_result(draft: Draft, outcome: o.MessageHooksRan) -> None:
    draft.record(e.MessageVetted(message=outcome.message, passed=outcome.passed))
    if not outcome.passed:
        reason = f"A hook blocked the message: {outcome.said}"
        if lighter := blocked_message(draft.context(), outcome.message, reason):
            draft.record(e.ContextRewritten(rewrite=lighter))
        close(draft, o.Ending("failed", reason))
    elif outcome.said.strip():
        draft.notify(outcome.said)
