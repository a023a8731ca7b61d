"""This module decides on calls that run in the user's own program: Python tools and output checks.

A call is offered, one copy of the program takes it with `Take`, and that copy answers with `Return`.
Several calls can be out at once. An early `Return` waits in the inbox, so results keep the reply's order.
"""

import json
from typing import NamedTuple

from orchestrator.model.items import Call
from orchestrator.model.listing import CallForProgram
from orchestrator.model.tools import Output
from orchestrator.session import events as e
from orchestrator.session import output
from orchestrator.session.commands import Command, Return, Take
from orchestrator.session.draft import Draft
from orchestrator.session.ending import UNKNOWN
from orchestrator.session.results import answer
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
    return (found := awaited(state)) is not None and command.called == found.assignment.seq


def assign(draft: Draft, call: Call | None, program: str = "") -> None:
    """Gives the call to one copy of the program or, with no `program`, offers it to all."""
    if call is None:
        draft.record(e.ProgramCalled(program=program))
        return
    arguments = draft.state.calls[call.id].new_arguments(call)
    draft.record(e.ProgramCalled(call=call.id, arguments=arguments, program=program))
    if program:
        draft.record(e.ToolStarted(call=call.id))


def take(draft: Draft, command: Take) -> None:
    """The first copy to ask gets the call. The others learn that from the listing."""
    for call, assignment in outstanding(draft.state):
        if assignment.seq == command.called and not assignment.program:
            if draft.state.turn and draft.state.turn.paused:
                draft.record(e.TurnResumed())
            assign(draft, call, command.program)


def returned(draft: Draft, command: Return) -> None:
    """Ignores an answer that is a duplicate, or that came too late."""
    found = awaited(draft.state)
    if not (found and found.assignment.program and found.assignment.seq == command.called):
        return
    if command.unfinished == "declined":
        assign(draft, found.call)
    elif command.unfinished:
        program_gone(draft)
    elif found.call:
        answer(draft, found.call, Output(command.text, command.error, command.images))
    else:
        output.judge(draft, command.text if command.error else "")


def program_gone(draft: Draft) -> None:
    """Pauses the turn if nobody took the awaited call. Otherwise retries the call, if that is safe."""
    state, found = draft.state, awaited(draft.state)
    assert found
    call, assignment = found
    if not assignment.program:
        task = f"run {call.name}" if call else "check its reply"
        reason = f"{state.setup.agent} waits for the program that defined it, to {task}."
        draft.record(e.TurnPaused(need="program", reason=reason))
    elif call is None or _repeatable(state, call.name):
        assign(draft, call)
    else:
        died = Output(UNKNOWN.format("the program ended while this tool ran"), error=True)
        answer(draft, call, died, lost=True)


def _repeatable(state: State, tool: str) -> bool:
    toolsets = (json.loads(each.options_json) for each in state.agent.toolsets if each.type == "program")
    return next((functions[tool]["repeatable"] for functions in toolsets if tool in functions), False)


def listed(state: State) -> list[CallForProgram]:
    return [
        {
            "called": assignment.seq,
            "key": f"{state.id}-{assignment.first_seq}",
            "root": state.root,
            "tool": call.name if call else "",
            "arguments": call.arguments if call else output.json_in(state.conversation.reply),
            "program": assignment.program,
        }
        for call, assignment in outstanding(state)
    ]
