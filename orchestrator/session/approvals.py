"""This module decides on approvals: asking the user, applying the answer, and "always allow" rules."""

from collections.abc import Sequence

from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import Call
from orchestrator.model.text import one_line
from orchestrator.model.tools import Output, Verdict
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.draft import Draft
from orchestrator.session.results import answer
from orchestrator.session.state import State


def is_allowed(state: State, verdict: Verdict) -> bool:
    """Whether a rule of the agent file, or one that the user added, lets the call run without asking."""
    return verdict.decision == "allow" or (verdict.decision == "ask" and verdict.rule in state.always)


def deny_or_ask(draft: Draft, call: Call, verdict: Verdict) -> None:
    if verdict.decision == "ask":
        asked = e.ApprovalRequested(
            call=call.id,
            reason=verdict.reason,
            arguments=verdict.arguments,
            rule=verdict.rule,
            diff=verdict.diff,
            leaves_sandbox=verdict.leaves_sandbox,
            runs_in=verdict.runs_in,
        )
        draft.record(asked)
    else:
        answer(draft, call, Output(verdict.reason or "This call is not allowed.", error=True, denied=True))


def may_reach(state: State, address: str) -> bool | None:
    """Whether a host outside the sandbox's allowlist may be reached. None means to ask the user."""
    if _host_rule(address) in state.always or any(address in call.hosts for call in state.calls.values()):
        return True
    turn = state.turn
    return None if turn and not (state.yolo or turn.final or address in turn.denied_hosts) else False


def ask_about_host(draft: Draft, call: Call, address: str, jobs: Sequence[str]) -> None:
    where = ", a server on this machine (localhost)" if address.startswith("127.") else ""
    running = "; ".join(one_line(job, 200) for job in jobs)
    who = f"This command, or a background job ({running})," if jobs else "The call has begun, and"
    reason = f"{who} waits to reach {address}{where}. It stays in the sandbox."
    draft.record(e.ApprovalRequested(call=call.id, reason=reason, rule=_host_rule(address), host=address))


def _host_rule(address: str) -> str:
    return f'network host="{address}"'


def requested(state: State, command: c.Approve) -> tuple[Call, e.ApprovalRequested]:
    """Returns the call and the request that the command answers."""
    for each in state.approvals:
        if each.asked and each.asked[0] == command.asked:
            return each.call, each.asked[1]
    raise BadInput("That request is no longer waiting.", Remedy("list_approvals"))


def approve(draft: Draft, command: c.Approve) -> None:
    state, text = draft.state, command.text
    call, asked = requested(state, command)
    if asked.question and command.approved and not text.strip():
        raise BadInput("This is a question.", Remedy("answer", f"{state.id}:{command.asked}"))
    if command.always and not (command.approved and asked.rule):
        raise BadInput("This request needs an answer each time, so it cannot be allowed always.")
    draft.record(
        e.ApprovalAnswered(
            call=call.id, approved=command.approved, text=text, by=command.by, arguments=command.arguments
        )
    )
    if command.always and asked.rule:
        draft.record(e.RuleAdded(rule=asked.rule))
    if asked.host:
        return
    if not command.approved:
        what = "declined to answer" if asked.question else "denied this call"
        answer(draft, call, Output(f"The user {what}. {text}".strip(), error=True, denied=True))
    elif asked.question:
        answer(draft, call, Output(text))


def revoke(draft: Draft, command: c.Revoke) -> None:
    rule = next((rule for rule, seq in draft.state.always.items() if seq == command.added), None)
    if rule is None:
        raise BadInput("There is no such rule.", Remedy("list_rules", draft.state.id), code="not_found")
    draft.record(e.RuleRevoked(rule=rule))


def set_yolo(draft: Draft, command: c.SetYolo) -> None:
    """Switching it off also applies to sub-agents, which may have inherited it. Switching it on does not."""
    draft.record(e.SessionChanged(yolo=command.on))
    if not command.on:
        for child in draft.state.family.children:
            draft.post(child, command)
