"""A turn of an external agent: one prompt, and then following what the agent does with it."""

import asyncio
import base64
import hashlib
import importlib
import json

from orchestrator.context.gauge import total
from orchestrator.context.items import Image, Usage
from orchestrator.effects import delta
from orchestrator.effects.access import BUDGET_POLL, reserve, take_turn
from orchestrator.effects.desk import Desk
from orchestrator.effects.external_calls import close_calls, finish, judge, release
from orchestrator.effects.external_work import Work
from orchestrator.errors import BadInput
from orchestrator.providers.acp_reports import (
    Asked,
    Ended,
    Json,
    Measured,
    Planned,
    Progress,
    Report,
    Said,
    ToolUse,
    Warned,
)
from orchestrator.providers.contract import Failure, Stop
from orchestrator.providers.price import cost
from orchestrator.session import events as e
from orchestrator.session import external, turn
from orchestrator.tools.contract import Output

MAX_STOPS = 20
"""Prompts in one turn that may end at a denied call."""
_USUAL_WINDOW = 200_000
_STOPS: dict[str, Stop] = {"end_turn": "end", "refusal": "refusal", "cancelled": "pause"}
_LIMITS = {"max_tokens": "its limit on tokens", "max_turn_requests": "its limit on requests"}


async def prompt(desk: Desk) -> None:
    state, draft, model = desk.state, desk.draft, desk.state.chosen.model
    if _make_room(desk):
        return
    if state.capped and not await _within_budget(desk):
        await asyncio.sleep(BUDGET_POLL)
        return
    work = await _start(desk)
    if _make_room(desk):
        return
    ticket = await take_turn(desk, model)
    parts = external.prompt(state)
    images = {
        part.blob: draft.commit.blobs.get(part.blob) or await desk.journal.store.blob(part.blob)
        for part in parts
        if isinstance(part, Image) and work.adapter.takes_images
    }
    blocks = [_block(part, images) for part in parts]
    body = json.dumps({"sessionId": work.adapter.session, "prompt": blocks}).encode()
    number, digest = state.requests + 1, hashlib.sha256(body).hexdigest()
    stored = delta.parts(body, images, draft.keep)
    draft.record(e.RequestSent(number=number, model=model.name, sha256=digest, parts=stored))
    [delay] = await desk.journal.commit([ticket])
    if delay:
        await asyncio.sleep(delay)
    work.request = number
    work.adapter.prompt(blocks)


def _block(part: str | Image, images: dict[str, bytes]) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part.encode(errors="replace").decode()}
    if part.blob not in images:
        return {"type": "text", "text": "[An image, which this agent cannot take.]"}
    return {
        "type": "image",
        "mimeType": part.media_type,
        "data": base64.b64encode(images[part.blob]).decode(),
    }


def _make_room(desk: Desk) -> bool:
    """The agent compacts its own context, but it can do nothing about one prompt that is too large."""
    state = desk.state
    assert state.turn
    if state.turn.compacted or not state.agent.session_compaction:
        return False
    room, news = (state.context().window or _USUAL_WINDOW) // 2, external.unseen(state)
    if len(news) < 2 or total(news) <= room:
        return False
    reason = f"The history is too large to hand to {state.chosen.model.provider} whole."
    desk.draft.record(e.CompactionStarted(reason=reason, automatic=True, budget=room))
    return True


async def _within_budget(desk: Desk) -> bool:
    state = desk.state
    for name, budget in state.pots.items():
        if budget.max_cost is not None or budget.max_tokens is not None:
            raise BadInput(
                f"The cap `{name.partition('/')[2]}` cannot hold, because {state.chosen.model.provider} says "
                "what it spent only afterwards. Cap time instead, or cap the other agents with `budgets`."
            )
    assert state.frozen
    return await reserve(desk, state.frozen.prompt.facts.model_copy(update={"max_tokens": 0}), 0)


async def _start(desk: Desk) -> Work:
    state, known = desk.state, external.resumable(desk.state)
    if desk.work and known and desk.work.adapter.session == known.session:
        return desk.work
    await desk.dismiss()
    await desk.journal.commit()
    # The SDK takes a second to import, and other sessions share this process.
    await asyncio.to_thread(importlib.import_module, "orchestrator.providers.acp")
    from orchestrator.providers.acp import Adapter

    model = state.chosen.model
    work = desk.work = Work(Adapter(model, desk.place.cwd, desk.env))
    trouble = await work.adapter.start(known.session if known else None)
    if trouble or not known:
        note = (
            f"{model.provider} could not load its session ({trouble}), so it gets the history from the log."
        )
        opened = e.ExternalOpened(session=work.adapter.session, note=desk.keys.scrub(note) if trouble else "")
        desk.draft.record(opened)
    return work


async def follow(desk: Desk) -> turn.Ending | None:
    """Records what the agent reports, until its prompt ends or a call waits for the user."""
    state, work = desk.state, desk.work
    if work is None or work.request not in state.open_requests:
        turn.lose_requests(desk.draft, "The process ended while this call was open.")
        close_calls(desk, "the agent's process ended")
        return None
    reports = work.adapter.reports
    try:
        await release(desk, work)
        while not state.approvals:
            if reports.empty():
                await desk.journal.commit()
            found = await reports.get()
            if isinstance(found, Ended):
                return await _conclude(desk, work, found)
            await _take(desk, work, found)
    except asyncio.CancelledError:
        if work.request in state.open_requests:
            work.flush(desk)
        raise
    return None


async def _take(desk: Desk, work: Work, found: Report) -> None:
    match found:
        case Said():
            work.hear(desk, found)
        case Warned():
            work.warnings.append(found.text)
        case Measured():
            work.measure(desk, found)
        case Planned():
            name = f"plan_{desk.state.seq}"
            plan = ToolUse({"toolCallId": name, "name": "plan", "rawInput": {"steps": found.steps}})
            call = work.begin(desk, plan)
            desk.draft.record(e.ToolStarted(call=call.id))
            work.end(desk, call, Output("\n".join(f"[{s['status']}] {s['step']}" for s in found.steps)))
        case Asked():
            await judge(desk, work, found)
        case Progress() if found.fields["toolCallId"] not in work.closed:
            use = work.update(found.fields)
            # A pending call's arguments may still be on their way.
            if use.status != "pending" and found.fields["toolCallId"] not in desk.state.calls:
                desk.draft.record(e.ToolStarted(call=work.begin(desk, use).id))
            if use.status in ("completed", "failed"):
                await finish(desk, work, use)


async def _conclude(desk: Desk, work: Work, ended: Ended) -> turn.Ending | None:
    state, draft, request = desk.state, desk.draft, work.request
    assert state.external and state.turn and request
    model, spent, before = state.chosen.model, work.spent, state.external.spent
    if spent is not None:
        # A process that was killed may not have saved its running total.
        paid: float | None = spent - before if spent >= before else spent
    else:
        paid = cost(ended.usage, model.price) if ended.usage else None
    close_calls(desk, "the agent stopped without reporting it")
    if ended.stop == "cancelled" and not work.denied:
        ended = Ended("error", ended.usage, "It cancelled its own turn.")
    how: turn.Ending | float | None = None
    if ended.stop in ("error", "died"):
        # Codex gives the cause as its last words or as a warning.
        problem = ended.problem or " ".join([*work.warnings[-1:], work.text]).strip() or "It gave no cause."
        work.flush(desk)
        failure = Failure(
            kind="transient" if ended.stop == "died" else "invalid",
            message=desk.keys.scrub(problem),
            usage=ended.usage or (None if paid is None else Usage()),
        )
        work.record_gauge(desk, final=True)
        how = turn.failed(draft, request, failure, paid)
    else:
        stop = _STOPS.get(ended.stop, "length")
        draft.record(work.reply(desk, stop=stop, usage=ended.usage, cost=paid))
        work.record_gauge(desk, final=True)
        if stop == "length":
            reason = f"{model.provider} stopped at {_LIMITS[ended.stop]}. Send a message to go on."
            how = turn.Ending("failed", reason)
        elif stop == "pause" and state.turn.failures["stopped"] >= MAX_STOPS:
            how = turn.Ending("failed", f"{model.provider} stopped at {MAX_STOPS} denied calls in one turn.")
        elif stop == "pause":
            desk.work = Work(work.adapter)
            return None
    if not isinstance(how, turn.Ending):
        await desk.journal.commit()
    await desk.dismiss()
    if how is None or isinstance(how, turn.Ending):
        return how
    await asyncio.sleep(how)
    return None
