"""This module runs the tool calls of a reply: it checks permissions, starts them and records the results."""

import asyncio
import json
import re
from dataclasses import replace
from functools import partial

from orchestrator.config.env_files import mentioned
from orchestrator.context.recall import PIECE, RECALL, recall
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call, ToolDef
from orchestrator.model.remote import Declined, WantsApproval
from orchestrator.model.tools import Output, Verdict
from orchestrator.runtime import maps
from orchestrator.runtime.active import ActiveSession, AfterCommit, scrubbed
from orchestrator.runtime.checkpoints import before_writing, begin_step, checkpoint, switched_off
from orchestrator.runtime.live_output import LiveOutput
from orchestrator.runtime.network_approval import SandboxedCommand
from orchestrator.runtime.python_tools import ask_for_tool, call_program
from orchestrator.runtime.remote_tools import remote_runner
from orchestrator.runtime.trial_tools import TrialToolbox, needs_the_world
from orchestrator.session import outcomes as o
from orchestrator.session import team, upgrade
from orchestrator.session.approvals import is_allowed
from orchestrator.session.decide import next_call
from orchestrator.session.ending import UNKNOWN
from orchestrator.session.results import room
from orchestrator.session.state import OpenCall
from orchestrator.tools.launch import Printout
from orchestrator.tools.tool import checked, parse_arguments
from orchestrator.tools.toolbox import Toolbox

_CHANGED_LINE = re.compile(r"(?m)^[-+].*")


async def answer_calls(active: ActiveSession) -> AfterCommit | None:
    """Starts the next call and those that may run with it, or collects the next result."""
    state, first = active.state, next_call(active.state)
    assert first
    if task := active.running.get(first.call.id):
        return await _collect(active, first.call, task)
    if active.directory_missing:  # A session can wait for its directory only between rounds.
        lost = first.stage == "running"
        text = UNKNOWN.format("its node was lost") if lost else "Not run: the directory was out of reach."
        active.report(o.ToolRan(first.call, Output(text, error=True), lost=lost))
        return None
    toolbox = await active.toolbox()
    if first.stage == "running" and active.held_command:
        if toolbox.writes(first.call):
            await before_writing(active, [first.call])
        return AfterCommit(partial(_run, active, toolbox, [first.call]))
    if first.stage == "running" and not toolbox.repeatable(first.call):
        why = (
            "it was stopped while it waited for the user"
            if first.held
            else "the process died while this tool ran"
        )
        active.report(o.ToolRan(first.call, Output(UNKNOWN.format(why), error=True), lost=True))
        return None
    own = {tool.name: tool for tool in (*team.offered(state.agent), RECALL)}
    group = [first]
    if first.call.name not in own and toolbox.parallel(first.call):
        for later in list(state.calls.values())[1:]:
            if later.stage != "new" or later.call.name in own or not toolbox.parallel(later.call):
                break
            # The session may go idle for an approval, and only a program's calls outlast that.
            if any(toolbox.may_ask(it.call) for it in group) and not toolbox.for_program(later.call):
                break
            group.append(later)
    ready, unless_recorded = await _screen(active, toolbox, group)
    if ready and first.call.name in own:
        await _answer_own(active, ready[0], own[first.call.name])
    elif ready and toolbox.maps(ready[0]) and not first.map and await maps.start(active, toolbox, ready[0]):
        return None
    elif ready and await _take_checkpoint(active, toolbox, ready, unless_recorded):
        here = []
        for call in ready:
            if handed := toolbox.for_program(call):
                call_program(active, handed)
            else:
                active.report(o.ToolStarting(call))
                here.append(call)
        return AfterCommit(
            partial(_run, active, toolbox, here), only_reads=all(map(toolbox.reads_locally, ready))
        )
    return None


async def _take_checkpoint(
    active: ActiveSession, toolbox: Toolbox, calls: list[Call], otherwise: dict[str, Verdict]
) -> bool:
    """Returns whether the calls may run. One that is allowed only with a checkpoint may need approval."""
    if not (writing := [call for call in calls if toolbox.writes(call)]):
        return True
    active.keys.refresh(written=True)  # The call may move a `.env` file, and then print it.
    taken, problem = None, "Checkpoints are switched off, so this could not be taken back."
    if not switched_off(active):
        targets = [target for call in writing for target in toolbox.targets(call)]
        sealed = bool(active.sandbox and not active.sandbox.extra) and all(map(toolbox.confined, writing))
        taken = await checkpoint(active, writing, targets, all(map(toolbox.exact, writing)), sealed)
        problem = taken.problem
    if problem and (call := next((call for call in writing if call.id in otherwise), None)):
        changed = active.state.calls[call.id].new_arguments(call)
        verdict = replace(otherwise[call.id], reason=problem, arguments=changed)
        if (verdict := await toolbox.before_asking(call, verdict)).decision != "allow":
            await _deny_or_ask(active, call, verdict)
            return False
    if taken:
        begin_step(active, taken)
    return True


async def _screen(
    active: ActiveSession, toolbox: Toolbox, group: list[OpenCall]
) -> tuple[list[Call], dict[str, Verdict]]:
    """Returns the leading calls that may run now, and the verdicts that apply if no checkpoint is taken."""
    ready, unless_recorded = list[Call](), dict[str, Verdict]()
    for pending in group:
        call, verdict = pending.call, Verdict("allow")
        if active.screened and active.screened[0] is pending:  # Its hooks must not run twice.
            verdict, active.screened = active.screened[1], None
        elif pending.stage == "new":
            verdict = await toolbox.screen(call)
            if toolbox.maps(call):
                verdict = await maps.screened(active, toolbox, _as_screened(call, verdict), verdict)
            if verdict.decision == "ask" and not is_allowed(active.state, verdict):
                verdict = await toolbox.before_asking(call, verdict)
            verdict = upgrade.screened(active.state, pending, verdict)
        elif pending.stage == "approved":
            verdict = await _if_outdated(active, toolbox, pending) or verdict
        if not is_allowed(active.state, verdict):
            if ready:
                active.screened = pending, verdict
            else:
                await _deny_or_ask(active, call, verdict)
            break
        ready.append(_as_screened(call, verdict))
        if verdict.unless_recorded and not is_allowed(active.state, verdict.unless_recorded):
            unless_recorded[call.id] = verdict.unless_recorded
    return ready, unless_recorded


async def _if_outdated(active: ActiveSession, toolbox: Toolbox, approved: OpenCall) -> Verdict | None:
    """Asks again if a write would now add or remove other lines than the user was shown."""
    if approved.replaced is not None or not approved.asked or (shown := approved.asked[1].diff) is None:
        return None
    again = Verdict("ask", "The file has changed since you were asked.")
    if not (verdict := await toolbox.with_diff(approved.call, again)):
        return None
    active.keys.refresh()
    now = scrubbed(active, verdict).diff
    return verdict if now is None or _CHANGED_LINE.findall(now) != _CHANGED_LINE.findall(shown) else None


def _as_screened(call: Call, verdict: Verdict) -> Call:
    return call if verdict.arguments is None else call.model_copy(update={"arguments": verdict.arguments})


async def _deny_or_ask(active: ActiveSession, call: Call, verdict: Verdict) -> None:
    active.keys.refresh()
    verdict = replace(verdict, runs_in=(await active.toolbox()).runs_in(_as_screened(call, verdict)))
    active.report(o.CallNotAllowed(call, scrubbed(active, verdict)))
    if active.state.approvals:
        await active.hook("on_user_input")


async def _run(active: ActiveSession, toolbox: Toolbox, calls: list[Call]) -> None:
    """Results are recorded in the reply's order, so that the context does not depend on timing."""
    first = next(iter(active.state.calls))
    active.running |= {
        call.id: asyncio.ensure_future(toolbox.run(call, None, remote_runner(active, call)))
        for call in calls
        if call.id != first
    }
    if calls and calls[0].id == first and (output := await _run_watched(active, toolbox, calls[0])):
        _finish(active, calls[0], output, toolbox.writes(calls[0]))


async def _collect(active: ActiveSession, call: Call, task: asyncio.Future[Output]) -> AfterCommit | None:
    async def finish() -> None:
        try:
            _finish(active, call, await task)
        except Declined as why:
            await _declined(active, call, why)

    if not task.done():
        return AfterCommit(finish)  # The commit keeps the earlier results through a crash.
    await finish()
    return None


async def _run_watched(active: ActiveSession, toolbox: Toolbox, call: Call) -> Output | None:
    """Streams the call's output, and keeps it on an interrupt. Returns None while it waits for the user."""
    held = active.held_command
    if active.lost_variables and not (held or toolbox.targets(call)):
        named = set(re.findall(r"\$\{?(\w+)", call.arguments))
        if not named.isdisjoint(active.lost_variables):
            return Output("Not run: it uses a variable that has no value now.", error=True)
    printout = held.printout if held else Printout(LiveOutput(active, call.id).add)
    try:
        if toolbox.may_ask_for_hosts(call):
            return await _run_confined(active, toolbox, call, printout)
        return await toolbox.run(call, printout, remote_runner(active, call))
    except Declined as declined:
        await _declined(active, call, declined)
        return None
    except asyncio.CancelledError:
        # A hook that rewrites results has not seen this output.
        unseen = active.state.agent.hooked("tool_response_transform")
        if not unseen and (printed := toolbox.scrubbed(call, printout.text)):
            why = "an interrupt" if active.journal.interrupted else "the end of its session's time or process"
            stopped = UNKNOWN.format(f"the tool was stopped while it ran, by {why}")
            _finish(active, call, Output(f"{stopped}\nIt had printed:\n{printed}", error=True), True)
        raise


async def _declined(active: ActiveSession, call: Call, why: Declined) -> None:
    """Asks about a remote call that did not start, or else pauses once the calls beside it have ended."""
    state, waiting = active.state, [call.id]
    reason = active.keys.scrub(f"The remote tool {call.name} cannot run. {why}")
    active.running.pop(call.id, None)
    if isinstance(why, WantsApproval):
        await ask_for_tool(active, call, str(why))
        if state.approvals:
            await active.hook("on_user_input")
        return
    for id in [id for id in state.calls if id in active.running]:
        try:
            _finish(active, state.calls[id].call, await active.running[id])
        except Declined:
            waiting.append(id)
        del active.running[id]
    active.report(o.ToolsDeclined(waiting, reason))


async def _run_confined(
    active: ActiveSession, toolbox: Toolbox, call: Call, printout: Printout
) -> Output | None:
    assert active.sandbox and active.state.turn
    command = active.held_command or SandboxedCommand(
        call, asyncio.ensure_future(toolbox.run(call, printout)), printout
    )
    active.held_command = command
    try:
        address = await command.next_host(active.sandbox.gate)
    except asyncio.CancelledError:
        await active.stop_held_command()
        raise
    if address:
        active.report(o.HostRequested(call, address, [*map(active.keys.scrub, toolbox.jobs)]))
        await active.hook("on_user_input")
        return None
    active.held_command, output, asked = None, command.running.result(), active.state.calls[call.id].asked
    if asked and (host := asked[1].host) and (reason := active.state.turn.denied_hosts.get(host)) is not None:
        denial = f"The user denied access to {host}. {reason}".strip()
        return replace(output, text=f"{output.text}\n{denial}", denied=output.error)
    return output


def _finish(active: ActiveSession, call: Call, output: Output, wrote: bool = False) -> None:
    active.keys.refresh(wrote, [*output.seen, *mentioned(call.arguments, active.state.setup.cwd)])
    active.report(
        o.ToolRan(call, replace(output, text=active.keys.scrub(output.text) + active.news_of_variables()))
    )


async def _answer_own(active: ActiveSession, call: Call, tool: ToolDef) -> None:
    try:
        if tool is RECALL:
            active.report(o.ToolRan(call, await _recall(active, call)))
            return
        given = parse_arguments(call.arguments)
        schema = json.loads(tool.parameters_json)
        # Models add fields that other orchestrators' versions of these tools take.
        arguments = checked({k: v for k, v in given.items() if k in schema["properties"]}, schema)
        if isinstance(toolbox := await active.toolbox(), TrialToolbox) and needs_the_world(call, arguments):
            active.report(o.ToolRan(call, await toolbox.recorded(call)))
        elif call.name == "view_background_agent":
            child = team.known_child(active.state, arguments["task_id"])
            active.report(o.ToolRan(call, await _view(active, child)))
        else:
            started = await active.journal.topic(active.state.tree) if call.name in team.DELEGATING else ()
            active.report(o.TeamToolCalled(call, arguments, len(started)))
    except SegueError as error:
        active.report(o.ToolRan(call, Output(str(error), error=True)))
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
    # The thread loads long outputs only as it needs them, and does not block other sessions.
    text, error = await asyncio.to_thread(recall, list(state.history), call.arguments, full_text, limit)
    return Output(text, error)
