"""Carrying a compaction out. Each summary is committed as it comes, so a crash repeats only the rest."""

import asyncio
import hashlib

from orchestrator.context.compaction import Job, jobs
from orchestrator.context.gauge import ceiling
from orchestrator.context.view import Context
from orchestrator.model.answers import Answer, Failure
from orchestrator.model.items import Entry, Message, ModelFacts, Prompt
from orchestrator.model.ports import ModelCall
from orchestrator.providers import api
from orchestrator.providers.price import cost
from orchestrator.runtime import delta
from orchestrator.runtime.access import BUDGET_POLL, reach, reserve, ticket
from orchestrator.runtime.active import ActiveSession, Blocked
from orchestrator.runtime.prompt import describe, freeze
from orchestrator.session import outcomes as o
from orchestrator.session.compaction import uses_model
from orchestrator.session.events import ContextRewritten
from orchestrator.system.tokenizer import TOKENIZER

_ANY_MODEL_WRITES = 4096
"""Tokens that a summary may take even if the agent's replies are held to fewer."""


async def compact(active: ActiveSession) -> None:
    state, going = active.state, active.state.compaction
    assert going
    await active.journal.commit()
    if going.plan is None:
        verdict = await active.hook("before_compaction", compaction_reason=going.started.reason)
        if verdict.decision != "allow":
            active.report(o.Gathered(veto=verdict.reason))
            return
        if uses_model(state) and state.prompting.stale:
            await freeze(active)
    shares = state.setup.team and any(each.type == "todo" and each.shared for each in state.agent.toolsets)
    shared = await active.notes(f"todo:{state.root}") if shares else ()
    if going.plan:
        await _summarise(
            active, jobs(going.plan, state.context_to_compact(TOKENIZER, shared), going.summaries)
        )
    for event in active.report(o.Gathered(shared)):
        if isinstance(event, ContextRewritten):
            told = event.rewrite.model_dump(include={"summary", "tokens_before", "tokens_after"})
            active.report(o.Noticed((await active.hook("after_compaction", **told)).reason))
    if state.compaction is going:
        await active.back_off(state.chosen.summariser.endpoint)


async def _summarise(active: ActiveSession, wanted: list[Job]) -> None:
    """Asks once for each summary that the budgets allow."""
    if not wanted:
        return
    state = active.state
    facts = await describe(active, state.chosen.summariser)
    model, key = reach(active, facts.model)
    bodies: dict[int, bytes] = {}
    for job in wanted:
        most = min(job.max_tokens, max(facts.max_tokens, _ANY_MODEL_WRITES))
        sized = facts.model_copy(update={"max_tokens": most})
        prompt, view = (
            Prompt(facts=sized, system=job.system),
            [Entry("", Message(origin="user", text=job.text))],
        )
        if state.capped and not await _reserve(
            active, sized, ceiling(Context(view, view, prompt)), bool(bodies)
        ):
            break
        body = bodies[state.requests.sent + 1] = api.encoder(prompt, lambda _: b"").encode(view)
        sha256, parts = hashlib.sha256(body).hexdigest(), delta.parts([body], {}, active.journal.keep)
        active.report(o.Sending(model.name, sha256, parts, job=job.key, label=job.label))
    if not bodies:
        await asyncio.sleep(BUDGET_POLL)
        return
    delays = await active.journal.commit([ticket(active, facts.model)] * len(bodies))
    calls = [ModelCall(model, body, key, delay) for body, delay in zip(bodies.values(), delays, strict=True)]
    answers = active.host.scatter(calls) if len(calls) > 1 else [_call_here(calls[0])]
    await _collect(active, facts, dict(zip(map(asyncio.ensure_future, answers), bodies, strict=True)))


async def _reserve(active: ActiveSession, facts: ModelFacts, tokens: int, others: bool) -> bool:
    """A summary that does not fit waits for those already asked for, which may cost less than they hold."""
    try:
        return await reserve(active, facts, tokens, patient=not others)
    except Blocked:
        if others:
            return False
        raise


async def _call_here(call: ModelCall) -> Answer | Failure:
    await asyncio.sleep(call.delay)
    return await api.call(call.model, call.body, call.key, lambda _: None)


async def _collect(
    active: ActiveSession, facts: ModelFacts, waiting: dict["asyncio.Future[Answer | Failure]", int]
) -> None:
    try:
        while waiting:
            done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for future in sorted(done, key=waiting.__getitem__):
                number, got = waiting.pop(future), future.result()
                active.report(o.Answered(number, got, cost(got.usage, facts.price) if got.usage else None))
            if waiting:
                await active.journal.commit()
    finally:
        for future in waiting:
            future.cancel()
