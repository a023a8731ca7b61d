"""A turn of an external agent: one prompt, and then following what the agent does with it."""

import asyncio
import base64
import hashlib
import json

from orchestrator.context.sizes import total
from orchestrator.model.answers import Failure, Stop
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Image, Usage
from orchestrator.model.tools import Output
from orchestrator.providers import api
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
from orchestrator.providers.price import cost
from orchestrator.runtime import delta
from orchestrator.runtime.access import BUDGET_POLL, reserve, take_turn
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.external_calls import close_calls, finish, judge, release
from orchestrator.runtime.external_work import Work
from orchestrator.session import events as e
from orchestrator.session import external, turn
from orchestrator.system.tokenizer import TOKENIZER

MAX_STOPS = 20
"""Prompts in one turn that may end at a denied call."""
_USUAL_WINDOW = 200_000
_STOPS: dict[str, Stop] = {"end_turn": "end", "refusal": "refusal", "cancelled": "pause"}
_LIMITS = {"max_tokens": "its limit on tokens", "max_turn_requests": "its limit on requests"}


async def prompt(active: ActiveSession) -> None:
    state, draft, model = active.state, active.draft, active.state.chosen.model
    if _make_room(active):
        return
    if state.capped and not await _within_budget(active):
        await asyncio.sleep(BUDGET_POLL)
        return
    work = await _start(active)
    if _make_room(active):
        return
    ticket = await take_turn(active, model)
    parts = external.prompt(state)
    images = {
        part.blob: draft.commit.blobs.get(part.blob) or await active.journal.store.blob(part.blob)
        for part in parts
        if isinstance(part, Image) and work.adapter.takes_images
    }
    blocks = [_block(part, images) for part in parts]
    body = json.dumps({"sessionId": work.adapter.session, "prompt": blocks}).encode()
    number, digest = state.requests.sent + 1, hashlib.sha256(body).hexdigest()
    stored = delta.parts(body, images, draft.keep)
    draft.record(e.RequestSent(number=number, model=model.name, sha256=digest, parts=stored))
    [delay] = await active.journal.commit([ticket])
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


def _make_room(active: ActiveSession) -> bool:
    """The agent compacts its own context, but it can do nothing about one prompt that is too large."""
    state = active.state
    assert state.turn
    if state.turn.compacted or not state.agent.session_compaction:
        return False
    room, news = (state.context().window or _USUAL_WINDOW) // 2, external.unseen(state)
    if len(news) < 2 or total(news, TOKENIZER) <= room:
        return False
    reason = f"The history is too large to hand to {state.chosen.model.provider} whole."
    active.draft.record(e.CompactionStarted(reason=reason, automatic=True, budget=room))
    return True


async def _within_budget(active: ActiveSession) -> bool:
    state = active.state
    for name, budget in state.budgets.items():
        if budget.max_cost is not None or budget.max_tokens is not None:
            raise BadInput(
                f"The cap `{name.partition('/')[2]}` cannot hold, because {state.chosen.model.provider} says "
                "what it spent only afterwards. Cap time instead, or cap the other agents with `budgets`."
            )
    assert state.prompting.frozen
    return await reserve(active, state.prompting.frozen.prompt.facts.model_copy(update={"max_tokens": 0}), 0)


async def _start(active: ActiveSession) -> Work:
    state, known = active.state, external.resumable(active.state)
    if active.work and known and active.work.adapter.session == known.session:
        return active.work
    await active.dismiss()
    await active.journal.commit()
    model = state.chosen.model
    work = active.work = Work(await api.connect(model, active.place.cwd, active.env))
    trouble = await work.adapter.start(known.session if known else None)
    if trouble or not known:
        note = (
            f"{model.provider} could not load its session ({trouble}), so it gets the history from the log."
        )
        opened = e.ExternalOpened(
            session=work.adapter.session, note=active.keys.scrub(note) if trouble else ""
        )
        active.draft.record(opened)
    return work


async def follow(active: ActiveSession) -> turn.Ending | None:
    """Records what the agent reports, until its prompt ends or a call waits for the user."""
    state, work = active.state, active.work
    if work is None or work.request not in state.requests.open:
        turn.lose_requests(active.draft, "The process ended while this call was open.")
        close_calls(active, "the agent's process ended")
        return None
    reports = work.adapter.reports
    try:
        await release(active, work)
        while not state.approvals:
            if reports.empty():
                await active.journal.commit()
            found = await reports.get()
            if isinstance(found, Ended):
                return await _conclude(active, work, found)
            await _take(active, work, found)
    except asyncio.CancelledError:
        if work.request in state.requests.open:
            work.flush(active)
        raise
    return None


async def _take(active: ActiveSession, work: Work, found: Report) -> None:
    match found:
        case Said():
            work.hear(active, found)
        case Warned():
            work.warnings.append(found.text)
        case Measured():
            work.measure(active, found)
        case Planned():
            name = f"plan_{active.state.seq}"
            plan = ToolUse({"toolCallId": name, "name": "plan", "rawInput": {"steps": found.steps}})
            call = work.begin(active, plan)
            active.draft.record(e.ToolStarted(call=call.id))
            work.end(active, call, Output("\n".join(f"[{s['status']}] {s['step']}" for s in found.steps)))
        case Asked():
            await judge(active, work, found)
        case Progress() if found.fields["toolCallId"] not in work.closed:
            use = work.update(found.fields)
            # A pending call's arguments may still be on their way.
            if use.status != "pending" and found.fields["toolCallId"] not in active.state.calls:
                active.draft.record(e.ToolStarted(call=work.begin(active, use).id))
            if use.status in ("completed", "failed"):
                await finish(active, work, use)


async def _conclude(active: ActiveSession, work: Work, ended: Ended) -> turn.Ending | None:
    state, draft, request = active.state, active.draft, work.request
    assert state.external and state.turn and request
    model, spent, before = state.chosen.model, work.spent, state.external.spent
    if spent is not None:
        # A process that was killed may not have saved its running total.
        paid: float | None = spent - before if spent >= before else spent
    else:
        paid = cost(ended.usage, model.price) if ended.usage else None
    close_calls(active, "the agent stopped without reporting it")
    if ended.stop == "cancelled" and not work.denied:
        ended = Ended("error", ended.usage, "It cancelled its own turn.")
    how: turn.Ending | float | None = None
    if ended.stop in ("error", "died"):
        # Codex gives the cause as its last words or as a warning.
        problem = ended.problem or " ".join([*work.warnings[-1:], work.text]).strip() or "It gave no cause."
        work.flush(active)
        failure = Failure(
            kind="transient" if ended.stop == "died" else "invalid",
            message=active.keys.scrub(problem),
            usage=ended.usage or (None if paid is None else Usage()),
        )
        work.record_gauge(active, final=True)
        how = turn.failed(draft, request, failure, paid)
    else:
        stop = _STOPS.get(ended.stop, "length")
        draft.record(work.reply(active, stop=stop, usage=ended.usage, cost=paid))
        work.record_gauge(active, final=True)
        if stop == "length":
            reason = f"{model.provider} stopped at {_LIMITS[ended.stop]}. Send a message to go on."
            how = turn.Ending("failed", reason)
        elif stop == "pause" and state.turn.failures["stopped"] >= MAX_STOPS:
            how = turn.Ending("failed", f"{model.provider} stopped at {MAX_STOPS} denied calls in one turn.")
        elif stop == "pause":
            active.work = Work(work.adapter)
            return None
    if not isinstance(how, turn.Ending):
        await active.journal.commit()
    await active.dismiss()
    if how is None or isinstance(how, turn.Ending):
        return how
    await asyncio.sleep(how)
    return None
