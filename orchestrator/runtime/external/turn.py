"""This module runs one turn of an external agent: it sends the prompt, and records what the agent reports."""

import asyncio
import base64
import json
from functools import partial

from orchestrator.files.sandbox.confinement import require_confinable
from orchestrator.model.answers import Failure
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Image, Usage
from orchestrator.model.text import without_surrogates
from orchestrator.model.tools import Output
from orchestrator.providers import acp_reports as reports
from orchestrator.providers import api
from orchestrator.providers.price import cost
from orchestrator.runtime.active import ActiveSession, AfterCommit
from orchestrator.runtime.checkpoints import before_writing
from orchestrator.runtime.external.calls import close_calls, finish, judge, release
from orchestrator.runtime.external_run import ExternalRun
from orchestrator.runtime.model_access import BUDGET_POLL, reserve, wait_for_rate_limit
from orchestrator.runtime.request_bodies import record_whole
from orchestrator.session import external
from orchestrator.session import outcomes as o
from orchestrator.session.decide import owed_work
from orchestrator.session.events import ExternalOpened


async def prompt(active: ActiveSession) -> AfterCommit | None:
    state, known = active.state, external.resumable(active.state)
    if state.confined:
        require_confinable([state.chosen.model])
    if state.capped and not await _within_budget(active):
        await asyncio.sleep(BUDGET_POLL)
        return None
    if active.external_run and known and active.external_run.adapter.session == known.session:
        return await _record_prompt(active, active.external_run)
    return AfterCommit(partial(_start, active))


async def _record_prompt(active: ActiveSession, run: ExternalRun) -> AfterCommit | None:
    state, model = active.state, active.state.chosen.model
    if active.report(o.ReadyToRequest()):  # A new session needs the whole history, which may not fit.
        return None
    ticket = await wait_for_rate_limit(active, model)
    await before_writing(active)
    parts = external.prompt(state)
    images = {
        part.blob: await active.journal.blob(part.blob)
        for part in parts
        if isinstance(part, Image) and run.adapter.takes_images
    }
    blocks = [_block(part, images) for part in parts]
    body = json.dumps({"sessionId": run.adapter.session, "prompt": blocks}).encode()
    number = record_whole(active.journal, body, images, model=model.name)

    async def send() -> None:
        run.request = number
        run.adapter.prompt(blocks)

    return AfterCommit(send, ticket)


def _block(part: str | Image, images: dict[str, bytes]) -> reports.Json:
    if isinstance(part, str):
        return {"type": "text", "text": without_surrogates(part)}
    if part.blob not in images:
        return {"type": "text", "text": "[An image, which this agent cannot take.]"}
    data = base64.b64encode(images[part.blob]).decode()
    return {"type": "image", "mimeType": part.media_type, "data": data}


async def _within_budget(active: ActiveSession) -> bool:
    state = active.state
    provider = state.chosen.model.provider
    for name, budget in state.budgets.items():
        if budget.max_cost is not None or budget.max_tokens is not None:
            raise BadInput(
                f"The cap `{name.partition('/')[2]}` cannot be enforced, because {provider} reports "
                "what it spent only afterwards. Cap time instead, or cap the other agents with `budgets`."
            )
    assert state.prompting.frozen
    return await reserve(active, state.prompting.frozen.prompt.facts.model_copy(update={"max_tokens": 0}), 0)


async def _start(active: ActiveSession) -> AfterCommit | None:
    model, known = active.state.chosen.model, external.resumable(active.state)
    await active.close_external_run()
    adapter = await api.connect(model, active.place.cwd, active.tagged_env)
    run = active.external_run = ExternalRun(adapter, active.journal, lambda text: active.keys.scrub(text))
    trouble = await run.adapter.start(known.session if known else None)
    if trouble or not known:
        note = (
            f"{model.provider} could not load its session ({trouble}), so it gets the history from the log."
        )
        active.report(
            ExternalOpened(session=run.adapter.session, note=active.keys.scrub(note) if trouble else "")
        )
    return await _record_prompt(active, run)


async def follow(active: ActiveSession) -> None:
    """Records what the agent reports, until its prompt ends or a call waits for the user."""
    state, run = active.state, active.external_run
    if run is None or run.request not in state.requests.open:
        active.report(o.RequestsLost())
        close_calls(active, "the agent's process ended")
        return None
    await before_writing(active)
    try:
        await release(active, run)
        while not state.approvals:
            if run.adapter.reports.empty():
                await active.journal.commit()
            found = await run.adapter.reports.get()
            if isinstance(found, reports.PromptEnded):
                return await _conclude(active, run, found)
            await _take(active, run, found)
    except asyncio.CancelledError:
        if run.request in state.requests.open:
            run.flush()
        raise


async def _take(active: ActiveSession, run: ExternalRun, found: reports.AgentReport) -> None:
    match found:
        case reports.TextChunk():
            run.hear(found)
        case reports.AgentWarning():
            run.warnings.append(found.text)
        case reports.UsageUpdate():
            run.measure(found)
        case reports.PlanUpdate():
            name = f"plan_{active.state.seq}"
            plan = reports.ToolUse({"toolCallId": name, "name": "plan", "rawInput": {"steps": found.steps}})
            call = run.begin(plan)
            active.report(o.ToolStarting(call))
            run.end(call, Output("\n".join(f"[{s['status']}] {s['step']}" for s in found.steps)))
        case reports.PermissionRequest():
            await judge(active, run, found)
        case reports.ToolUpdate() if found.fields["toolCallId"] not in run.closed:
            use = run.update(found.fields)
            # A pending call's arguments may be incomplete.
            if use.status != "pending" and found.fields["toolCallId"] not in active.state.calls:
                active.report(o.ToolStarting(run.begin(use)))
            if use.status in ("completed", "failed"):
                await finish(active, run, use)


async def _conclude(active: ActiveSession, run: ExternalRun, ended: reports.PromptEnded) -> None:
    state, request = active.state, run.request
    assert state.external and state.turn and request
    model, spent, before = state.chosen.model, run.spent, state.external.spent
    if spent is not None:
        # A process that was killed may not have saved its running total.
        paid: float | None = spent - before if spent >= before else spent
    else:
        paid = cost(ended.usage, model.price) if ended.usage else None
    close_calls(active, "the agent stopped without reporting it")
    if ended.stop == "cancelled" and not run.denied:
        ended = reports.PromptEnded("error", ended.usage, "It cancelled its own turn.")
    if ended.stop in ("error", "died"):
        # Codex gives the cause in its last message or in a warning.
        problem = ended.problem or " ".join([*run.warnings[-1:], run.text]).strip() or "It gave no cause."
        run.flush()
        failure = Failure(
            kind="transient" if ended.stop == "died" else "invalid",
            message=active.keys.scrub(problem),
            usage=ended.usage or (None if paid is None else Usage()),
        )
        run.record_gauge(final=True)
        active.report(o.ModelAnswered(request, failure, paid))
    else:
        active.report(run.reply()._replace(stop=ended.stop, usage=ended.usage, cost=paid))
        run.record_gauge(final=True)
        if ended.stop == "cancelled" and owed_work(state) == "ask":
            active.external_run = run.next_run()
            return
    if state.turn:
        await active.journal.commit()
    await active.close_external_run()
    await active.back_off(model.endpoint)
