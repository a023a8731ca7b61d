"""This module runs an agent's hooks on user messages, before model requests, and after events."""

from collections.abc import Iterator
from typing import get_args

from orchestrator.model.errors import SegueError
from orchestrator.model.items import Message
from orchestrator.model.statuses import TurnOutcome
from orchestrator.model.team import HookEvent
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import events as e
from orchestrator.session import outcomes as o
from orchestrator.session.message_hooks import unchecked_messages
from orchestrator.session.state import State

_MID_TURN: tuple[HookEvent, ...] = ("user_steering_messages_submit", "user_followup_submit")
_REASONS = dict(zip(get_args(TurnOutcome), ("normal", "error", "error", "canceled"), strict=True))
HookCall = tuple[HookEvent, dict[str, object]]


async def run_message_hooks(active: ActiveSession) -> bool:
    """Runs the hooks on each new user message. Returns False if one is blocked."""
    state = active.state
    if not state.agent.hooked("user_prompt_submit", *_MID_TURN):
        return True
    for ref, text, mid_turn in unchecked_messages(state):
        said = []
        for event in ("user_prompt_submit", *(_MID_TURN if mid_turn else ())):
            verdict = await active.hook(event, prompt=text, steering_messages=[text])
            if verdict.decision != "allow":
                active.report(o.MessageHooksRan(ref, verdict.reason, passed=False))
                return False
            said.append(verdict.reason)
        active.report(o.MessageHooksRan(ref, "\n".join(filter(None, said)), passed=True))
    return True


async def before_request(active: ActiveSession) -> None:
    """Raises if a hook forbids the request."""
    state = active.state
    assert state.turn
    if not state.agent.hooks:
        return
    said = (await active.hook("turn_start")).reason
    # The context is append-only, for the provider's cache, so an unchanged notice is not added again.
    notices = (
        it.text
        for each in reversed(state.view)
        if isinstance(it := each.item, Message) and it.origin == "notice"
    )
    if said != next(notices, ""):
        active.report(o.NoticeForModel(said))
    model, iteration = state.chosen.model.name, state.turn.replies + 1
    verdict = await active.hook("before_llm_call", model_id=model, iteration=iteration)
    if verdict.decision != "allow":
        raise SegueError(f"A hook stopped the turn: {verdict.reason}")


async def run_backlog(active: ActiveSession) -> None:
    """Runs the hooks that only observe events. Those lost to a crash or an interrupt are not rerun."""
    events, active.journal.hook_backlog = active.journal.hook_backlog, []
    for event, agent in events:
        for name, payload in _hook_calls(active.state, event, agent, last=event is events[-1][0]):
            await active.hook(name, None, **payload)


def _hook_calls(state: State, event: e.Event, agent: str, *, last: bool) -> Iterator[HookCall]:
    """Yields the hooks that an event triggers. `agent` was the current agent before the event."""
    match event:
        case e.ReplyReceived(reply=reply):
            yield "after_llm_call", {"stop_response": reply.text}
        case e.ToolFinished(result=result):
            call = {"tool_name": result.name, "tool_use_id": result.call}
            decision = "deny" if result.denied else "allow"
            yield "on_tool_approval_decision", call | {"approval_decision": decision}
            if last and state.turn and not state.calls:
                yield "turn_end", {"reason": "continue"}
        case e.SessionChanged() if event.agent not in (None, agent):
            yield _switch(agent, state.setup.agent, "handoff")
        case e.ChildStarted():
            yield _switch(agent, event.agent, "transfer_task")
        case e.ChildFinished():
            child = state.family.children[event.child].agent
            yield "subagent_stop", {"agent_name": child, "stop_response": event.report}
            yield _switch(child, agent, "transfer_task_return")
        case e.TurnEnded(outcome=outcome, reason=reason):
            yield "turn_end", {"reason": _REASONS[outcome]}
            if outcome == "done":
                yield "stop", {"stop_response": state.conversation.reply}
            elif outcome != "interrupted":
                limit = reason.startswith("Stopped at max_iterations")
                told: dict[str, object] = {"notification_level": "warning" if limit else "error"}
                yield "on_max_iterations" if limit else "on_error", told | {"notification_message": reason}
                yield "notification", told | {"notification_message": reason}


def _switch(source: str, target: str, kind: str) -> HookCall:
    return "on_agent_switch", {"from_agent": source, "to_agent": target, "agent_switch_kind": kind}
