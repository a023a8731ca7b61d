"""This module performs a compaction: it runs the hooks, requests the summaries and waits for them."""

import asyncio

from orchestrator.context.compaction.records import SummaryJob
from orchestrator.context.compaction.summarise import jobs, prepare
from orchestrator.runtime import summaries
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.model_access import BUDGET_POLL, describe
from orchestrator.runtime.prompt import freeze
from orchestrator.session import outcomes as o
from orchestrator.session.compaction import uses_model
from orchestrator.session.events import ContextRewritten
from orchestrator.system.tokenizer import TOKENIZER

_SENDING_SECONDS = 0.5
"""How long the requests get to leave before the process is kept busy with the briefing."""


async def compact(active: ActiveSession) -> None:
    state, going = active.state, active.state.compaction
    assert going
    if going.plan is None:
        source = "auto" if going.started.automatic else "manual"
        for hook in ("pre_compact", "before_compaction"):
            verdict = await active.hook(hook, source=source, compaction_reason=going.started.reason)
            if verdict.decision != "allow":
                active.report(o.SummariesCollected(veto=verdict.reason))
                return
        if uses_model(state) and state.prompting.stale:
            await freeze(active)
    shares = state.setup.team and any(each.type == "todo" and each.shared for each in state.agent.toolsets)
    shared = await active.notes(f"todo:{state.root}") if shares else ()
    prepared = None
    if going.plan:
        context = state.context_to_compact(TOKENIZER, shared)
        await _request(active, jobs(going.plan, context, going.summaries))
        await summaries.await_next(active, _SENDING_SECONDS)
        if state.requests.open:
            await active.journal.commit()
            prepared = prepare(going.plan, context)
        while state.requests.open:
            await summaries.await_next(active)
            if state.requests.open:
                await active.journal.commit()
    for event in active.report(o.SummariesCollected(shared, prepared=prepared)):
        if isinstance(event, ContextRewritten):
            told = event.rewrite.model_dump(include={"summary", "tokens_before", "tokens_after"})
            active.report(o.NoticeForModel((await active.hook("after_compaction", **told)).reason))
    if state.compaction is going:
        await active.back_off(state.chosen.summariser.endpoint)


async def _request(active: ActiveSession, wanted: list[SummaryJob]) -> None:
    """Requests the summaries that are not in flight already."""
    state = active.state
    coming = {request.job for request in state.requests.open.values()}
    if unasked := [job for job in wanted if job.key not in coming]:
        await summaries.send(active, await describe(active, state.chosen.summariser), unasked)
        if not state.requests.open:
            await asyncio.sleep(BUDGET_POLL)
