"""Answering the tool calls of a reply."""

import asyncio
import json
from dataclasses import replace

from orchestrator.context.recall import PIECE, RECALL, recall
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call, ToolDef
from orchestrator.model.tools import Output, Verdict
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.checkpoints import before_writing
from orchestrator.runtime.printing import Printing
from orchestrator.runtime.programs import call_program
from orchestrator.session import outcomes as o
from orchestrator.session import team
from orchestrator.session.approvals import cleared
from orchestrator.session.decide import next_call
from orchestrator.session.ending import UNKNOWN
from orchestrator.session.results import room
from orchestrator.tools.launch import Printout
from orchestrator.tools.tool import checked, parse_arguments
from orchestrator.tools.toolbox import Toolbox


async def answer_calls(active: ActiveSession) -> None:
    """Takes the next call, or the next several if they may run side by side."""
    state, first = active.state, next_call(active.state)
    assert first
    if active.stranded:  # A session can wait for its directory only between rounds.
        lost = first.stage == "running"
        text = UNKNOWN.format("its node was lost") if lost else "Not run: the directory was out of reach."
        active.report(o.Ran(first.call, Output(text, error=True), lost=lost))
        return
    toolbox = await active.toolbox()
    if first.stage == "running" and not toolbox.repeatable(first.call):
        died = Output(UNKNOWN.format("the process died while this tool ran"), error=True)
        active.report(o.Ran(first.call, died, lost=True))
        return
    own = {tool.name: tool for tool in (*team.offered(state.agent), RECALL)}
    group = [first]
    if first.call.name not in own and toolbox.parallel(first.call):
        for later in list(state.calls.values())[1:]:
            if later.stage != "new" or later.call.name in own or not toolbox.parallel(later.call):
                break
            group.append(later)
    ready = []
    for pending in group:
        call = await _screen(active, toolbox, pending.call) if pending.stage == "new" else pending.call
        if call:
            ready.append(call)
        elif pending.stage == "asked":
            break
    if ready and first.call.name in own:
        await _answer_own(active, ready[0], own[first.call.name])
    elif ready and (handed := toolbox.for_program(ready[0])):
        call_program(active, handed)
    elif ready:
        if writing := [call for call in ready if toolbox.writes(call)]:
            targets = [target for call in writing for target in toolbox.targets(call)]
            await before_writing(active, writing, targets, all(map(toolbox.exact, writing)))
        for call in ready:
            active.report(o.Starting(call))
        await active.journal.commit()
        await _run_all(active, toolbox, ready)


async def _screen(active: ActiveSession, toolbox: Toolbox, call: Call) -> Call | None:
    """The call as it may run now, if it may."""
    if active.state.agent.hooks:
        await active.journal.commit()
    verdict = await toolbox.screen(call)
    if verdict.decision == "ask" and not cleared(active.state, verdict):
        verdict = await toolbox.before_asking(call, verdict)
    if cleared(active.state, verdict):
        return call if verdict.arguments is None else call.model_copy(update={"arguments": verdict.arguments})
    active.report(o.Screened(call, scrubbed(active, verdict)))
    if active.state.approvals:
        await active.hook("on_user_input")
    return None


def scrubbed(active: ActiveSession, verdict: Verdict) -> Verdict:
    """A rule that holds a key could not be stored, so none is offered."""
    scrub, rule = active.keys.scrub, verdict.rule
    rule = rule if rule and scrub(rule) == rule else None
    return replace(
        verdict, reason=scrub(verdict.reason), rule=rule, diff=verdict.diff and scrub(verdict.diff)
    )


async def _run_all(active: ActiveSession, toolbox: Toolbox, calls: list[Call]) -> None:
    # Results are recorded in the order of the calls, so the context does not depend on timing.
    running = [asyncio.ensure_future(toolbox.run(call)) for call in calls[1:]]
    try:
        _finish(active, calls[0], await _run_watched(active, toolbox, calls[0]))
        for call, task in zip(calls[1:], running, strict=True):
            if not task.done():
                await active.journal.commit()
            _finish(active, call, await task)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _run_watched(active: ActiveSession, toolbox: Toolbox, call: Call) -> Output:
    """Shows what the call prints, and keeps that if the call is stopped."""
    printout = Printout(Printing(active, call.id).add)
    try:
        return await toolbox.run(call, printout)
    except asyncio.CancelledError:
        # A hook that rewrites results has not seen this.
        unseen = active.state.agent.hooked("tool_response_transform")
        if not unseen and (printed := toolbox.scrubbed(call, printout.text)):
            why = "an interrupt" if active.journal.interrupted else "the end of its session's time or process"
            stopped = UNKNOWN.format(f"the tool was stopped while it ran, by {why}")
            _finish(active, call, Output(f"{stopped}\nIt had printed:\n{printed}", error=True))
        raise


def _finish(active: ActiveSession, call: Call, output: Output) -> None:
    active.report(o.Ran(call, replace(output, text=active.keys.scrub(output.text))))


async def _answer_own(active: ActiveSession, call: Call, tool: ToolDef) -> None:
    try:
        if tool is RECALL:
            active.report(o.Ran(call, await _recall(active, call)))
            return
        given = parse_arguments(call.arguments)
        schema = json.loads(tool.parameters_json)
        # Models add fields that other orchestrators' versions of these tools take.
        arguments = checked({k: v for k, v in given.items() if k in schema["properties"]}, schema)
        if call.name == "view_background_agent":
            child = team.known_child(active.state, arguments["task_id"])
            active.report(o.Ran(call, await _view(active, child)))
        elif call.name in team.DELEGATING:
            await active.journal.commit()
            active.report(
                o.Checked(call, arguments, len(await active.journal.store.topic(active.state.tree)))
            )
        else:
            active.report(o.Checked(call, arguments))
    except SegueError as error:
        active.report(o.Ran(call, Output(str(error), error=True)))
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
