"""Answering the tool calls of a reply."""

import asyncio
import json
from dataclasses import replace

from orchestrator.context.recall import PIECE, RECALL, recall
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call, ToolDef
from orchestrator.model.tools import Output
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import team
from orchestrator.session.decide import next_call
from orchestrator.session.events import ApprovalRequested, ToolStarted
from orchestrator.session.results import answer, refuse, room
from orchestrator.session.turn import UNKNOWN
from orchestrator.tools.tool import checked, parse_arguments
from orchestrator.tools.toolbox import Toolbox


async def answer_calls(active: ActiveSession) -> None:
    """Takes the next call, or the next several if they may run side by side."""
    state, draft, toolbox = active.state, active.draft, await active.toolbox()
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
        call = await _screen(active, toolbox, pending.call) if pending.stage == "new" else pending.call
        if call:
            cleared.append((call, call.arguments if call is not pending.call else None))
        elif pending.stage == "asked":
            break
    if cleared and first.call.name in own:
        await _answer_own(active, cleared[0][0], own[first.call.name])
    elif cleared:
        for call, changed in cleared:
            draft.record(ToolStarted(call=call.id, arguments=changed))
        await active.journal.commit()
        await _run_all(active, toolbox, [call for call, _ in cleared])


async def _screen(active: ActiveSession, toolbox: Toolbox, call: Call) -> Call | None:
    """The call as it may run now, if it may."""
    if active.state.agent.hooks:
        await active.journal.commit()
    verdict = await toolbox.screen(call)
    reason = active.keys.scrub(verdict.reason)
    if verdict.decision == "deny":
        refuse(active.draft, call, reason or "This call is not allowed.")
    elif verdict.decision == "ask":
        active.draft.record(ApprovalRequested(call=call.id, reason=reason, arguments=verdict.arguments))
        await active.hook("on_user_input")
    else:
        return call if verdict.arguments is None else call.model_copy(update={"arguments": verdict.arguments})
    return None


async def _run_all(active: ActiveSession, toolbox: Toolbox, calls: list[Call]) -> None:
    # Results are recorded in the order of the calls, so the context does not depend on timing.
    running = [asyncio.ensure_future(toolbox.run(call)) for call in calls[1:]]
    try:
        _finish(active, calls[0], await toolbox.run(calls[0]))
        for call, task in zip(calls[1:], running, strict=True):
            if not task.done():
                await active.journal.commit()
            _finish(active, call, await task)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _finish(active: ActiveSession, call: Call, output: Output) -> None:
    answer(active.draft, call, replace(output, text=active.keys.scrub(output.text)))


async def _answer_own(active: ActiveSession, call: Call, tool: ToolDef) -> None:
    try:
        if tool is RECALL:
            answer(active.draft, call, await _recall(active, call))
            return
        given = parse_arguments(call.arguments)
        schema = json.loads(tool.parameters_json)
        # Models add fields that other orchestrators' versions of these tools take.
        arguments = checked({k: v for k, v in given.items() if k in schema["properties"]}, schema)
        if call.name == "view_background_agent":
            answer(
                active.draft, call, await _view(active, team.known_child(active.state, arguments["task_id"]))
            )
        else:
            team.perform(active.draft, call, arguments)
    except SegueError as error:
        refuse(active.draft, call, str(error))
    if call.name == "user_prompt" and active.state.approvals:
        await active.hook("on_user_input")


async def _view(active: ActiveSession, child: str) -> Output:
    state = active.state
    if child in state.family.reports:
        return Output(team.labelled(state, state.family.reports[child]))
    seen = await active.journal.peek(child)
    sent, words = seen.requests.sent, seen.conversation.reply
    return Output(f"{child} is running, after {sent} requests. Its latest words:\n{words}")


async def _recall(active: ActiveSession, call: Call) -> Output:
    state, store = active.state, active.journal.store
    await active.journal.commit()
    loop = asyncio.get_running_loop()

    def full_text(name: str) -> str:
        return asyncio.run_coroutine_threadsafe(store.blob(name), loop).result().decode(errors="replace")

    limit = room(state) or PIECE
    # In a thread, it fetches each long output only when it gets there, and lets other sessions run.
    text, error = await asyncio.to_thread(recall, list(state.history), call.arguments, full_text, limit)
    return Output(text, error)
