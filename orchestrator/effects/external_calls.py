"""An external agent's tool calls: its requests for permission, and their results."""

import os
from pathlib import Path

from orchestrator.config.spec import HookEvent
from orchestrator.effects.desk import Desk
from orchestrator.effects.external_work import Work
from orchestrator.providers.acp_reports import Asked, Choice, ToolUse
from orchestrator.session import events as e
from orchestrator.session import external
from orchestrator.session.results import answer
from orchestrator.session.turn import UNKNOWN
from orchestrator.tools.contract import Output, Verdict
from orchestrator.tools.hooks import run_hooks
from orchestrator.tools.permissions import decide, expand_home

_NOT_RUN = "Not run: the user approved this call, but by then {}. Make the same call again."
_NO_REWRITING = "A hook changed this call's arguments, and an external agent can run only its own."


async def judge(desk: Desk, work: Work, asked: Asked) -> None:
    if asked.answer.done():
        return
    state, use = desk.state, work.update(asked.fields)
    assert state.external
    call, verdict = work.begin(desk, use), _by_rules(desk, use)
    work.judged.add(call.id)
    explain = False
    if verdict.decision != "deny":
        hooked = await _hook(desk, "pre_tool_use", use)
        if hooked.arguments is not None and hooked.decision != "deny":
            hooked = Verdict("deny", _NO_REWRITING)
        if hooked.decision != "allow":
            verdict, explain = hooked, True
    if verdict.decision == "deny":
        await _refuse(desk, work, asked, verdict.reason, explain=explain)
    elif verdict.decision == "ask" and external.gist(call) not in state.external.granted:
        work.asking, reason = asked, desk.keys.scrub(verdict.reason)
        desk.draft.record(e.ApprovalRequested(call=call.id, reason=reason, arguments=call.arguments))
        await desk.hook("on_user_input")
    else:
        await _allow(desk, work, asked)


async def release(desk: Desk, work: Work) -> None:
    """Passes the user's answer on."""
    asked, work.asking = work.asking, None
    if asked is None:
        return
    if asked.fields["toolCallId"] not in desk.state.calls:
        await _refuse(desk, work, asked, "", explain=True)
    # An approval can wait long, and a link can be pointed elsewhere meanwhile.
    elif (now := _by_rules(desk, work.update(asked.fields))).decision == "deny":
        await _refuse(desk, work, asked, now.reason, explain=False)
    else:
        await _allow(desk, work, asked)


async def finish(desk: Desk, work: Work, use: ToolUse) -> None:
    text, error = use.output, use.status == "failed"
    hooked = await _hook(desk, "post_tool_use", use, tool_response=desk.keys.scrub(text), tool_error=error)
    if use.call.id not in work.judged and (verdict := _by_rules(desk, use)).decision == "deny":
        warning = f"{desk.state.chosen.model.provider} ran {use.name} without asking. {verdict.reason}"
        work.warnings.append(warning)
        text = f"{text}\n[{warning}]"
    if hooked.reason:
        text = f"{text}\n[From a hook, after the call ran]\n{hooked.reason}"
    work.end(desk, desk.state.calls[use.fields["toolCallId"]].call, Output(text, error))


def close_calls(desk: Desk, why: str) -> None:
    """Answers the calls that the agent never will. The next prompt tells it of each."""
    for call in list(desk.state.calls.values()):
        text = {"running": UNKNOWN, "approved": _NOT_RUN}.get(call.stage, "Not run: {}.").format(why)
        answer(desk.draft, call.call, Output(text, error=True), lost=True)


async def _allow(desk: Desk, work: Work, asked: Asked) -> None:
    call = work.begin(desk, work.update(asked.fields))
    known = desk.state.calls[call.id].call.arguments == call.arguments
    desk.draft.record(e.ToolStarted(call=call.id, arguments=None if known else call.arguments))
    await desk.journal.commit()
    _answer(asked, "allow")


async def _refuse(desk: Desk, work: Work, asked: Asked, reason: str, *, explain: bool) -> None:
    """ACP's refusal carries no words. To `explain`, the prompt is stopped, and the next one has them."""
    name, calls = asked.fields["toolCallId"], desk.state.calls
    if name in calls:
        result = Output(desk.keys.scrub(reason) or "This call is not allowed.", error=True)
        answer(desk.draft, calls[name].call, result, lost=calls[name].stage == "running")
    work.forget(name)
    work.denied = True
    await desk.journal.commit()
    if explain and not calls:
        await work.adapter.cancel()
    _answer(asked, "reject")


def _answer(asked: Asked, choice: Choice) -> None:
    if not asked.answer.done():
        asked.answer.set_result(choice)


def _by_rules(desk: Desk, use: ToolUse) -> Verdict:
    cwd, home = desk.place.cwd, desk.env.get("HOME", "~")
    return decide(
        use.name,
        use.given | use.arguments,
        desk.state.rules,
        cwd=cwd,
        yolo=desk.state.setup.yolo,
        free=use.kind in ("read", "search") and _inside(use.paths, cwd, home),
        aliases=use.aliases,
        kin=use.kin,
        home=home,
        resolve=os.path.realpath,
    )


def _inside(paths: list[str], cwd: Path, home: str) -> bool:
    try:
        real = [Path(os.path.realpath(cwd / expand_home(path, home))) for path in paths]
    except ValueError:
        return False
    return bool(real) and all(path.is_relative_to(os.path.realpath(cwd)) for path in real)


async def _hook(desk: Desk, event: HookEvent, use: ToolUse, **more: object) -> Verdict:
    agent = desk.state.agent
    if all(hook.event != event for hook in agent.hooks):
        return Verdict("allow")
    await desk.journal.commit()
    call = {"tool_name": use.name, "tool_use_id": use.call.id, "tool_input": use.given | use.arguments}
    return await run_hooks(agent, event, desk.place, call | more, (*use.aliases, *use.kin))
