"""This module answers an external agent's permission requests, and records its tool calls' results."""

import os
from pathlib import Path

from orchestrator.model.team import HookEvent
from orchestrator.model.tools import Output, Verdict
from orchestrator.providers.acp_reports import PermissionChoice, PermissionRequest, ToolUse
from orchestrator.runtime.active import ActiveSession, scrubbed
from orchestrator.runtime.external_run import ExternalRun
from orchestrator.session import external
from orchestrator.session import outcomes as o
from orchestrator.session.approvals import is_allowed
from orchestrator.session.ending import UNKNOWN
from orchestrator.tools.permissions import decide, expand_home

_NOT_RUN = "Not run: the user approved this call, but by then {}. Make the same call again."
_NO_REWRITING = "A hook changed this call's arguments, and an external agent can run only its own."


async def judge(active: ActiveSession, run: ExternalRun, asked: PermissionRequest) -> None:
    if asked.answer.done():
        return
    state, use = active.state, run.update(asked.fields)
    assert state.external
    call, verdict = run.begin(use), _by_rules(active, use)
    run.judged.add(call.id)
    explain = False
    if verdict.decision != "deny":
        hooked = await _hook(active, "pre_tool_use", use)
        if hooked.arguments is not None and hooked.decision != "deny":
            hooked = Verdict("deny", _NO_REWRITING)
        if hooked.decision != "allow":
            verdict, explain = hooked, True
    if verdict.decision == "deny":
        await _refuse(active, run, asked, verdict.reason, explain=explain)
    elif not is_allowed(state, verdict) and external.approval_key(call) not in state.external.granted:
        run.asking, reason = asked, active.keys.scrub(verdict.reason)
        active.report(
            o.CallNotAllowed(call, Verdict("ask", reason, call.arguments, scrubbed(active, verdict).rule))
        )
        await active.hook("on_user_input")
    else:
        await _allow(active, run, asked)


async def release(active: ActiveSession, run: ExternalRun) -> None:
    """Passes the user's approval or denial to the agent."""
    asked, run.asking = run.asking, None
    if asked is None:
        return
    if asked.fields["toolCallId"] not in active.state.calls:
        await _refuse(active, run, asked, "", explain=True)
    # The rules are checked again, because a symlink may have changed while the approval waited.
    elif (now := _by_rules(active, run.update(asked.fields))).decision == "deny":
        await _refuse(active, run, asked, now.reason, explain=False)
    else:
        await _allow(active, run, asked)


async def finish(active: ActiveSession, run: ExternalRun, use: ToolUse) -> None:
    text, error = use.output, use.status == "failed"
    hooked = await _hook(
        active, "post_tool_use", use, tool_response=active.keys.scrub(text), tool_error=error
    )
    if use.call.id not in run.judged and (verdict := _by_rules(active, use)).decision == "deny":
        warning = f"{active.state.chosen.model.provider} ran {use.name} without asking. {verdict.reason}"
        run.warnings.append(warning)
        text = f"{text}\n[{warning}]"
    if hooked.reason:
        text = f"{text}\n[From a hook, after the call ran]\n{hooked.reason}"
    run.end(active.state.calls[use.fields["toolCallId"]].call, Output(text, error))


def close_calls(active: ActiveSession, why: str) -> None:
    """Closes the calls that the agent will never finish. The next prompt tells it about each."""
    for call in list(active.state.calls.values()):
        text = {"running": UNKNOWN, "approved": _NOT_RUN}.get(call.stage, "Not run: {}.").format(why)
        active.report(o.ToolRan(call.call, Output(text, error=True), lost=True))


async def _allow(active: ActiveSession, run: ExternalRun, asked: PermissionRequest) -> None:
    active.report(o.ToolStarting(run.begin(run.update(asked.fields))))
    await active.journal.commit()
    _answer(asked, "allow")


async def _refuse(
    active: ActiveSession, run: ExternalRun, asked: PermissionRequest, reason: str, *, explain: bool
) -> None:
    """An ACP refusal has no reason. `explain` cancels the prompt, so that the next one can give it."""
    name, calls = asked.fields["toolCallId"], active.state.calls
    if name in calls:
        result = Output(active.keys.scrub(reason) or "This call is not allowed.", error=True, denied=True)
        active.report(o.ToolRan(calls[name].call, result, lost=calls[name].stage == "running"))
    run.forget(name)
    run.denied = True
    await active.journal.commit()
    if explain and not calls:
        await run.adapter.cancel()
    _answer(asked, "reject")


def _answer(asked: PermissionRequest, choice: PermissionChoice) -> None:
    if not asked.answer.done():
        asked.answer.set_result(choice)


def _by_rules(active: ActiveSession, use: ToolUse) -> Verdict:
    cwd, home = active.place.cwd, active.env.get("HOME", "~")
    return decide(
        use.name,
        use.given | use.arguments,
        active.state.rules,
        cwd=cwd,
        yolo=active.state.yolo,
        free=use.kind in ("read", "search") and _inside(use.paths, cwd, home),
        aliases=use.aliases,
        related=use.related,
        home=home,
        resolve=os.path.realpath,
    )


def _inside(paths: list[str], cwd: Path, home: str) -> bool:
    try:
        real = [Path(os.path.realpath(cwd / expand_home(path, home))) for path in paths]
    except ValueError:
        return False
    return bool(real) and all(path.is_relative_to(os.path.realpath(cwd)) for path in real)


async def _hook(active: ActiveSession, event: HookEvent, use: ToolUse, **more: object) -> Verdict:
    call = {"tool_name": use.name, "tool_use_id": use.call.id, "tool_input": use.given | use.arguments}
    return await active.run_hooks(event, call | more, names=(*use.aliases, *use.related))
