"""This module decides on calls that run in the user's own program: Python tools and output checks.

A call goes to the program that began the turn. If that is gone or declines, the call is offered to all,
and one that may run it claims it with `Take`. The program answers with `Return`.
Several calls can be out at once. An early `Return` waits in the inbox, so results keep the reply's order.
"""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from orchestrator.context.clip import clip
from orchestrator.context.view import Replacement, Rewrite
from orchestrator.model.binding import defining, digest
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Call, Message, handle
from orchestrator.model.listing import CallForProgram
from orchestrator.model.team import AgentConfig
from orchestrator.model.text import brief
from orchestrator.model.tools import Output, Verdict
from orchestrator.session import approvals, output
from orchestrator.session import events as e
from orchestrator.session.commands import Command, Delay, Return, Take
from orchestrator.session.draft import Draft
from orchestrator.session.ending import UNKNOWN
from orchestrator.session.results import answer, kept_images, room
from orchestrator.session.state import Assignment, State


class Outstanding(NamedTuple):
    call: Call | None
    """None for an output check."""
    assignment: Assignment


def outstanding(state: State) -> list[Outstanding]:
    if not state.calls and (check := awaited(state)):
        return [check]
    return [Outstanding(each.call, each.assignment) for each in state.calls.values() if each.assignment]


def awaited(state: State) -> Outstanding | None:
    """Returns the program's call whose result must be recorded next, if there is one."""
    if first := next(iter(state.calls.values()), None):
        return first.assignment and Outstanding(first.call, first.assignment)
    check = state.turn.output_check if state.turn else None
    return check and Outstanding(None, check)


def is_awaited(state: State, command: Command) -> bool:
    """Whether the command is a `Take` or a `Return` for the awaited call."""
    if not isinstance(command, Take | Return):
        return False
    return (found := awaited(state)) is not None and command.called in found.assignment.seqs


def is_late(state: State, command: Command) -> bool:
    """Whether the command has the result of a call that was closed without one."""
    return (
        isinstance(command, Return)
        and not (command.unfinished or command.running)
        and command.called in state.abandoned
    )


def assign(draft: Draft, call: Call | None, program: str = "", reserved: str = "", **flags: bool) -> None:
    """Gives the call to `program`, or else offers it to `reserved`, or else to all."""
    arguments = draft.state.calls[call.id].new_arguments(call) if call else None
    id = call.id if call else ""
    draft.record(e.ProgramCalled(call=id, arguments=arguments, program=program, reserved=reserved, **flags))
    if call and program:
        draft.record(e.ToolStarted(call=call.id))
    elif call and (pending := draft.state.calls[call.id]).outdated:
        # It has come back from a program that had it during an upgrade, and must not run on the new tool.
        if pending.assignment and pending.assignment.tries:
            why = f"the program ended while this tool ran. {pending.outdated.rstrip('.')}"
            answer(draft, call, Output(UNKNOWN.format(why), error=True), lost=True)
        else:
            draft.record(e.CallsOutdated(calls={call.id: pending.outdated}))


def offer_again(draft: Draft, reserved: str = "") -> None:
    """Offers each call that no program has, and so ends a pause for one."""
    _resume(draft)
    for call, assignment in outstanding(draft.state):
        if not assignment.program:
            assign(draft, call, reserved=reserved)


def _resume(draft: Draft) -> None:
    if (turn := draft.state.turn) and turn.paused and turn.paused.need in ("program", "remote"):
        draft.record(e.TurnResumed())


def take(draft: Draft, command: Take) -> None:
    """The first copy to ask gets the call. The others learn that from the listing."""
    for call, assignment in outstanding(draft.state):
        fresh = command.called in assignment.seqs and command.called > max(assignment.tries, default=0)
        if fresh and not assignment.program and assignment.reserved in ("", command.program):
            _resume(draft)
            assign(draft, call, command.program)


def delay(draft: Draft, command: Delay) -> None:
    """The two commands may come in either order, and twice. A delay that is over never opens again."""
    for call, assignment in outstanding(draft.state):
        if call and assignment.program and assignment.seq == command.called:
            if assignment.delay == "none" or (command.over and assignment.delay == "open"):
                draft.record(e.CallDelayed(call=call.id, over=command.over))
            return
    if command.over:
        raise BadInput("The call is no longer this program's.", code="conflict")


def returned(draft: Draft, command: Return) -> None:
    """Takes the first result of any try. Ignores a duplicate."""
    if is_late(draft.state, command):
        _tell_late(draft, command)
    if not (found := awaited(draft.state)):
        return
    call, assignment = found
    if command.unfinished:
        if command.called == assignment.seq and (program := assignment.program or assignment.reserved):
            if command.unfinished == "lost":
                program_gone(draft)
            elif command.unfinished == "declined":
                assign(draft, call, reserved=_home_unless(draft.state, program), declined=True)
    elif command.called in assignment.tries:
        _resume(draft)
        if call:
            result = Output(command.text, command.error, command.images)
            answer(draft, call, result, abandoned=command.running)
        elif command.error:
            output.judge(draft, command.text)
        else:
            output.judge(draft, "", completed=command.text)


def asked(draft: Draft, call: Call, verdict: Verdict) -> None:
    """Asks a person about a call that its program has not started, unless the verdict settles it."""
    pending = draft.state.calls[call.id]
    if pending.outdated:
        assign(draft, call, declined=True)
    elif pending.approved and pending.asked:  # The tool's own validators refused the approver's arguments.
        changes = {"reason": verdict.reason, "arguments": pending.replaced, "again": True}
        draft.record(pending.asked[1].model_copy(update=changes))
    elif not approvals.is_allowed(draft.state, verdict):
        approvals.deny_or_ask(draft, call, replace(verdict, runs_in="program"))
    elif pending.assignment:
        assign(draft, call, reserved=pending.assignment.program, declined=True, approved=True)
    else:
        draft.record(e.ToolDeclined(call=call.id, approved=True))


def _home_unless(state: State, program: str) -> str:
    """Returns the turn's program, which may have changed since the call went to `program`."""
    return "" if state.binding.program == program else state.binding.program


def _tell_late(draft: Draft, command: Return) -> None:
    """A long result is shortened in the context, and stays whole in the log."""
    call, ref, limit = draft.state.abandoned[command.called], draft.next_ref, room(draft.state)
    told = (
        f"The call {call.name} {brief(call.arguments, 200)}, whose outcome was unknown, has "
        f"{'failed' if command.error else 'finished'}. What follows is the tool's output.\n"
    )
    images = kept_images(draft, command.images)
    whole = Message(origin="notice", text=told + command.text, images=images)
    draft.record(e.MessageAdded(message=whole, late_for=command.called))
    if limit is not None and len(command.text) > limit:
        short = whole.model_copy(update={"text": told + clip(command.text, limit, handle(ref))})
        shortened = (Replacement(ref=ref, item=short),)
        rewrite = Rewrite(kind="trim", reason="A late result was too long.", replace=shortened)
        draft.record(e.ContextRewritten(rewrite=rewrite))


def program_gone(draft: Draft) -> None:
    """Offers the awaited call to all, or pauses if nobody took it. A started call is retried if safe."""
    state, found = draft.state, awaited(draft.state)
    assert found
    call, assignment = found
    if assignment.reserved:
        for each in outstanding(state):
            if each.assignment.reserved:
                assign(draft, each.call)
    elif not assignment.program:
        draft.record(e.TurnPaused(need="program", reason=_why_it_waits(state, call)))
    elif assignment.delay == "open":
        assign(draft, call, reserved=_home_unless(state, assignment.program), declined=True)
    elif call is None or (entry_of(state.agent, call.name) or {}).get("repeatable"):
        assign(draft, call, reserved=_home_unless(state, assignment.program))
    else:
        died = Output(UNKNOWN.format("the program ended while this tool ran"), error=True)
        answer(draft, call, died, lost=True)


def declined(draft: Draft, calls: list[str], reason: str) -> None:
    for call in calls:
        draft.record(e.ToolDeclined(call=call))
    draft.record(e.TurnPaused(need="remote", reason=reason))


def _why_it_waits(state: State, call: Call | None) -> str:
    agent, deps = state.agent, call and state.binding.deps
    task, what = (f"run {call.name}", call.name) if call else ("check its reply", "its output type")
    said = f"{agent.name} waits for the program that defined it, to {task}."
    if state.setup.team and state.setup.team.code and not _identity(state, call):
        said += f" No serving program may take over: {what} is not defined at the top of a module, so it may"
        said += " hold one user's data."
    version = f"version {agent.version}" if agent.version else "no version"
    said += f" It needs an agent with {version}, and {what} as the model was shown it."
    return f"{said} The turn has `deps`, so a serving program also needs a `deps` function." if deps else said


@lru_cache(256)
def _functions(options_json: str) -> dict[str, dict[str, Any]]:
    functions: dict[str, dict[str, Any]] = json.loads(options_json)
    return functions


def entry_of(agent: AgentConfig, tool: str) -> dict[str, Any] | None:
    """Returns the definition of a Python tool, which must not be changed."""
    toolsets = (_functions(each.options_json) for each in agent.toolsets if each.type == "program")
    return next((functions[tool] for functions in toolsets if tool in functions), None)


def _definition(state: State, call: Call | None) -> str:
    """No tool matches a call that an upgrade has outdated."""
    entry = entry_of(state.agent, call.name) if call and not state.calls[call.id].outdated else None
    return digest(defining(entry)) if entry else ""


def _identity(state: State, call: Call | None) -> str:
    code = state.setup.team and state.setup.team.code
    return code.shared.get(f"{state.setup.agent}/{call.name if call else ''}", "") if code else ""


def listed(state: State) -> list[CallForProgram]:
    return [
        {
            "called": assignment.seq,
            "key": state.call_key(assignment.seqs[0]),
            "root": state.root,
            "tool": call.name if call else "",
            "arguments": call.arguments if call else output.json_in(state.conversation.reply),
            "program": assignment.program,
            "reserved": assignment.reserved,
            "home": state.binding.program,
            "binding": state.binding.id,
            "caller": state.binding.caller,
            "token": state.binding.token,
            "deps": state.binding.deps,
            "definition": _definition(state, call),
            "identity": _identity(state, call),
            "approved": bool(call and state.calls[call.id].approved),
            "edited": bool(call and state.calls[call.id].replaced is not None),
        }
        for call, assignment in outstanding(state)
    ]
