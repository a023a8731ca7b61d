"""Answering the tool calls of a reply."""

import asyncio
import json
from dataclasses import replace

from orchestrator.context.items import Call, ToolDef
from orchestrator.context.recall import PIECE, RECALL, recall
from orchestrator.effects.desk import Desk
from orchestrator.errors import SegueError
from orchestrator.session import team
from orchestrator.session.decide import next_call
from orchestrator.session.events import ApprovalRequested, ToolStarted
from orchestrator.session.results import answer, refuse, room
from orchestrator.session.turn import UNKNOWN
from orchestrator.tools.contract import Output
from orchestrator.tools.tool import checked, parse_arguments
from orchestrator.tools.toolbox import Toolbox


async def answer_calls(desk: Desk) -> None:
    """Takes the next call, or the next several if they may run side by side."""
    state, draft, toolbox = desk.state, desk.draft, await desk.toolbox()
    first = next_call(state)
    assert first
    if first.stage == "running" and not toolbox.repeatable(first.call):
        died = Output(UNKNOWN.format("the process died while this tool ran"), error=True)
        answer(draft, first.call, died, lost=True)
        return
    own = {tool.name: tool for tool in (*team.offered(state.agent), RECALL)}
    group = [first]
    if first.call.name not in own and toolbox.parallel(first.call):
        for later in list(state.calls.values())[1:]:
            if later.stage != "new" or later.call.name in own or not toolbox.parallel(later.call):
                break
            group.append(later)
    cleared = []
    for pending in group:
        call = await _screen(desk, toolbox, pending.call) if pending.stage == "new" else pending.call
        if call:
            cleared.append((call, call.arguments if call is not pending.call else None))
        elif pending.stage == "asked":
            break
    if cleared and first.call.name in own:
        await _answer_own(desk, cleared[0][0], own[first.call.name])
    elif cleared:
        for call, changed in cleared:
            draft.record(ToolStarted(call=call.id, arguments=changed))
        await desk.journal.commit()
        await _run_all(desk, toolbox, [call for call, _ in cleared])


async def _screen(desk: Desk, toolbox: Toolbox, call: Call) -> Call | None:
    """The call as it may run now, if it may."""
    if desk.state.agent.hooks:
        await desk.journal.commit()
    verdict = await toolbox.screen(call)
    reason = desk.keys.scrub(verdict.reason)
    if verdict.decision == "deny":
        refuse(desk.draft, call, reason or "This call is not allowed.")
    elif verdict.decision == "ask":
        desk.draft.record(ApprovalRequested(call=call.id, reason=reason, arguments=verdict.arguments))
        await desk.hook("on_user_input")
    else:
        return call if verdict.arguments is None else call.model_copy(update={"arguments": verdict.arguments})
    return None


async def _run_all(desk: Desk, toolbox: Toolbox, calls: list[Call]) -> None:
    # Results are recorded in the order of the calls, so the context does not depend on timing.
    running = [asyncio.ensure_future(toolbox.run(call)) for call in calls[1:]]
    try:
        _finish(desk, calls[0], await toolbox.run(calls[0]))
        for call, task in zip(calls[1:], running, strict=True):
            if not task.done():
                await desk.journal.commit()
            _finish(desk, call, await task)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _finish(desk: Desk, call: Call, output: Output) -> None:
    answer(desk.draft, call, replace(output, text=desk.keys.scrub(output.text)))


async def _answer_own(desk: Desk, call: Call, tool: ToolDef) -> None:
    try:
        if tool is RECALL:
            answer(desk.draft, call, await _recall(desk, call))
            return
        given = parse_arguments(call.arguments)
        schema = json.loads(tool.parameters_json)
        # Models add fields that other orchestrators' versions of these tools take.
        arguments = checked({k: v for k, v in given.items() if k in schema["properties"]}, schema)
        if call.name == "view_background_agent":
            answer(desk.draft, call, await _view(desk, team.known_child(desk.state, arguments["task_id"])))
        else:
            team.perform(desk.draft, call, arguments)
    except SegueError as error:
        refuse(desk.draft, call, str(error))
    if call.name == "user_prompt" and desk.state.approvals:
        await desk.hook("on_user_input")


async def _view(desk: Desk, child: str) -> Output:
    state = desk.state
    if child in state.reports:
        return Output(team.labelled(state, state.reports[child]))
    seen = await desk.journal.peek(child)
    return Output(f"{child} is running, after {seen.requests} requests. Its latest words:\n{seen.reply}")


async def _recall(desk: Desk, call: Call) -> Output:
    state, store = desk.state, desk.journal.store
    await desk.journal.commit()
    loop = asyncio.get_running_loop()

    def full_text(name: str) -> str:
        return asyncio.run_coroutine_threadsafe(store.blob(name), loop).result().decode(errors="replace")

    limit = room(state) or PIECE
    # In a thread, it fetches each long output only when it gets there, and lets other sessions run.
    text, error = await asyncio.to_thread(recall, list(state.history), call.arguments, full_text, limit)
    return Output(text, error)
