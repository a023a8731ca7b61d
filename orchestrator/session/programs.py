"""Calls to the program that defined the agent. Each is on offer, or has been given to one copy of it."""

from orchestrator.model.items import Call
from orchestrator.model.listing import CallForProgram
from orchestrator.session import events as e
from orchestrator.session.commands import Take
from orchestrator.session.draft import Draft
from orchestrator.session.output import json_in
from orchestrator.session.state import State


def call(draft: Draft, tool: Call | None, program: str) -> None:
    if tool is None:
        draft.record(e.ProgramCalled(program=program))
        return
    changed = tool.arguments != draft.state.calls[tool.id].call.arguments
    draft.record(
        e.ProgramCalled(call=tool.id, arguments=tool.arguments if changed else None, program=program)
    )
    if program:
        draft.record(e.ToolStarted(call=tool.id))


def take(draft: Draft, command: Take) -> None:
    """The first to ask gets the call. The others learn that from the listing."""
    state, turn = draft.state, draft.state.turn
    if turn and (asked := turn.program_call) and asked.seq == command.called and not asked.program:
        if turn.paused:
            draft.record(e.TurnResumed())
        call(draft, state.calls[asked.call].call if asked.call else None, command.program)


def wait(draft: Draft) -> None:
    asked = described(draft.state)
    assert asked
    task = f"run {asked['tool']}" if asked["tool"] else "check its reply"
    reason = f"{draft.state.setup.agent} waits for the program that defined it, to {task}."
    draft.record(e.TurnPaused(need="program", reason=reason))


def described(state: State) -> CallForProgram | None:
    if not (state.turn and (asked := state.turn.program_call)):
        return None
    tool = state.calls[asked.call].call if asked.call else None
    return {
        "called": asked.seq,
        "key": f"{state.id}-{asked.first_seq}",
        "root": state.root,
        "tool": tool.name if tool else "",
        "arguments": tool.arguments if tool else json_in(state.conversation.reply),
        "program": asked.program,
    }
