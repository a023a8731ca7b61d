"""A turn of an external agent: one prompt, and then following what the agent does with it."""

import asyncio
import base64
import hashlib
import json

from orchestrator.files.sandbox.confinement import require_confinable
from orchestrator.model.answers import Failure
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Image, ModelFacts, Prompt, Usage
from orchestrator.model.text import without_surrogates
from orchestrator.model.tools import Offer, Output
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
from orchestrator.runtime.checkpoints import before_writing
from orchestrator.runtime.external.calls import close_calls, finish, judge, release
from orchestrator.runtime.external.work import Work
from orchestrator.session import external
from orchestrator.session import outcomes as o
from orchestrator.session.decide import owed_work


async def equip(active: ActiveSession, facts: ModelFacts) -> tuple[Prompt, Offer]:
    return Prompt(facts=facts, system=""), Offer((), "")


async def prompt(active: ActiveSession) -> None:
    state, model = active.state, active.state.chosen.model
    if state.confined:
        require_confinable([model])
    if state.capped and not await _within_budget(active):
        await asyncio.sleep(BUDGET_POLL)
        return
    work = await _start(active)
    if active.report(o.Ready()):  # A new session needs the whole history, which may not fit.
        return
    ticket = await take_turn(active, model)
    await before_writing(active)
    parts = external.prompt(state)
    images = {
        part.blob: await active.journal.blob(part.blob)
        for part in parts
        if isinstance(part, Image) and work.adapter.takes_images
    }
    blocks = [_block(part, images) for part in parts]
    body = json.dumps({"sessionId": work.adapter.session, "prompt": blocks}).encode()
    number, digest = state.requests.sent + 1, hashlib.sha256(body).hexdigest()
    stored = delta.parts([body], images, active.journal.keep)
    active.report(o.Sending(model.name, digest, stored))
    [delay] = await active.journal.commit([ticket])
    if delay:
        await asyncio.sleep(delay)
    work.request = number
    work.adapter.prompt(blocks)


def _block(part: str | Image, images: dict[str, bytes]) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": without_surrogates(part)}
    if part.blob not in images:
        return {"type": "text", "text": "[An image, which this agent cannot take.]"}
    return {
        "type": "image",
        "mimeType": part.media_type,
        "data": base64.b64encode(images[part.blob]).decode(),
    }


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
    work = active.work = Work(await api.connect(model, active.place.cwd, active.marked_env))
    trouble = await work.adapter.start(known.session if known else None)
    if trouble or not known:
        note = (
            f"{model.provider} could not load its session ({trouble}), so it gets the history from the log."
        )
        active.report(o.Opened(work.adapter.session, active.keys.scrub(note) if trouble else ""))
    return work


async def follow(active: ActiveSession) -> None:
    """Records what the agent reports, until its prompt ends or a call waits for the user."""
    state, work = active.state, active.work
    if work is None or work.request not in state.requests.open:
        active.report(o.Lost())
        close_calls(active, "the agent's process ended")
        return None
    reports = work.adapter.reports
    if not state.files.open:
        await before_writing(active)
        await active.journal.commit()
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
            active.report(o.Starting(call))
            work.end(active, call, Output("\n".join(f"[{s['status']}] {s['step']}" for s in found.steps)))
        case Asked():
            await judge(active, work, found)
        case Progress() if found.fields["toolCallId"] not in work.closed:
            use = work.update(found.fields)
            # A pending call's arguments may still be on their way.
            if use.status != "pending" and found.fields["toolCallId"] not in active.state.calls:
                active.report(o.Starting(work.begin(active, use)))
            if use.status in ("completed", "failed"):
                await finish(active, work, use)


async def _conclude(active: ActiveSession, work: Work, ended: Ended) -> None:
    state, request = active.state, work.request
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
        active.report(o.Answered(request, failure, paid))
    else:
        active.report(work.reply(active)._replace(stop=ended.stop, usage=ended.usage, cost=paid))
        work.record_gauge(active, final=True)
        if ended.stop == "cancelled" and owed_work(state) == "ask":
            active.work = Work(work.adapter)
            return
    if state.turn:
        await active.journal.commit()
    await active.dismiss()
    await active.back_off(model.endpoint)
