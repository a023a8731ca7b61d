"""Carrying a compaction out. Each summary is committed as it comes, so a crash repeats only the rest."""

import asyncio
import hashlib
from typing import Literal

from orchestrator.context import compaction
from orchestrator.context.compaction import CannotShrink, Job
from orchestrator.context.gauge import ceiling
from orchestrator.context.view import Context, Rewrite
from orchestrator.model.answers import Answer, Failure
from orchestrator.model.items import Entry, Message, ModelFacts, Prompt
from orchestrator.model.ports import ModelCall
from orchestrator.providers import api
from orchestrator.providers.price import cost
from orchestrator.runtime import delta
from orchestrator.runtime.access import BUDGET_POLL, reach, reserve, ticket
from orchestrator.runtime.active import ActiveSession, Blocked
from orchestrator.runtime.ask import pause
from orchestrator.runtime.prompt import describe, freeze
from orchestrator.session import events as e
from orchestrator.session.turn import backoff
from orchestrator.system.tokenizer import TOKENIZER

_BAD_SUMMARIES = 2
_PLANS = 3
_ANY_MODEL_WRITES = 4096
"""Tokens that a summary may take even if the agent's replies are held to fewer."""


async def compact(active: ActiveSession) -> None:
    state = active.state
    assert state.compaction
    started, plan = state.compaction.started, state.compaction.plan
    await active.journal.commit()
    if plan is None:
        verdict = await active.hook("before_compaction", compaction_reason=started.reason)
        if verdict.decision != "allow":
            _fail(active, verdict.reason, "vetoed")
        elif not started.use_model or state.chosen.summariser.external:
            await _extract(active, started.reason)
        else:
            if state.prompting.stale:
                await freeze(active)
            await _plan(active)
        return
    context = await _context(active)
    if jobs := compaction.jobs(plan, context, state.compaction.summaries):
        if problem := await _summarise(active, jobs):
            await _do_without_model(active, problem, " --no-model needs no summary.")
        return
    try:
        rewrite = compaction.finish(plan, context, state.compaction.summaries)
    except CannotShrink as error:
        await _do_without_model(active, str(error))
    else:
        await _apply(active, rewrite)


async def _context(active: ActiveSession) -> Context:
    state = active.state
    shares = state.setup.team and any(each.type == "todo" and each.shared for each in state.agent.toolsets)
    return state.context_to_compact(TOKENIZER, await active.notes(f"todo:{state.root}") if shares else ())


def _fail(active: ActiveSession, reason: str, kind: Literal["failed", "vetoed", "stuck"]) -> None:
    active.draft.record(e.CompactionFailed(reason=reason, kind=kind))


async def _plan(active: ActiveSession) -> None:
    assert active.state.compaction
    started, context = active.state.compaction.started, await _context(active)
    try:
        plan = compaction.plan(
            context, reason=started.reason, instructions=started.instructions, budget=started.budget
        )
    except CannotShrink as error:
        await _do_without_model(active, str(error))
    else:
        active.draft.record(e.CompactionPlanned(plan=plan))


async def _do_without_model(active: ActiveSession, problem: str, remedy: str = "") -> None:
    """A turn must not stall for size, but a user who asked for a model's summary gets the choice."""
    assert active.state.compaction
    started = active.state.compaction.started
    if started.automatic:
        await _extract(active, f"{started.reason} No summary could be used: {problem}")
    else:
        _fail(active, f"{problem} The context is unchanged.{remedy}", "failed")


async def _extract(active: ActiveSession, reason: str) -> None:
    assert active.state.compaction
    started, context = active.state.compaction.started, await _context(active)
    # After an overflow the budget is a guess, which must not rule out a smaller gain.
    for budget in dict.fromkeys([started.budget, None] if started.automatic else [started.budget]):
        try:
            rewrite = compaction.extractive(context, reason=reason, budget=budget)
        except CannotShrink as error:
            problem = str(error)
        else:
            await _apply(active, rewrite)
            return
    _fail(active, problem, "stuck")


async def _apply(active: ActiveSession, rewrite: Rewrite) -> None:
    active.draft.record(e.ContextRewritten(rewrite=rewrite))
    sizes = {"tokens_before": rewrite.tokens_before, "tokens_after": rewrite.tokens_after}
    active.tell((await active.hook("after_compaction", summary=rewrite.summary, **sizes)).reason)


async def _summarise(active: ActiveSession, jobs: list[Job]) -> str:
    """Asks once for each summary that the budgets allow. Returns a problem that a retry will not mend."""
    state, draft = active.state, active.draft
    facts = await describe(active, state.chosen.summariser)
    model, key = reach(active, facts.model)
    bodies: dict[int, bytes] = {}
    for job in jobs:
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
        number = state.requests.sent + 1
        body = bodies[number] = api.encoder(prompt, lambda _: b"").encode(view)
        sha256, parts = hashlib.sha256(body).hexdigest(), delta.parts(body, {}, draft.keep)
        draft.record(
            e.RequestSent(
                number=number, model=model.name, sha256=sha256, parts=parts, job=job.key, label=job.label
            )
        )
    if not bodies:
        await asyncio.sleep(BUDGET_POLL)
        return ""
    delays = await active.journal.commit([ticket(active, facts.model)] * len(bodies))
    calls = [ModelCall(model, body, key, delay) for body, delay in zip(bodies.values(), delays, strict=True)]
    answers = active.host.scatter(calls) if len(calls) > 1 else [_call_here(calls[0])]
    return await _collect(active, facts, dict(zip(map(asyncio.ensure_future, answers), bodies, strict=True)))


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
) -> str:
    state = active.state
    assert state.compaction
    problem, retry, smaller = "", None, False
    try:
        while waiting:
            done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for future in sorted(done, key=waiting.__getitem__):
                number, got = waiting.pop(future), future.result()
                attempt = state.compaction.attempts[state.requests.open[number].job or ""] + 1
                paid = cost(got.usage, facts.price) if got.usage else None
                if isinstance(got, Answer):
                    flaw = compaction.unusable(got.reply.text, got.stop)
                    active.draft.record(
                        e.SummaryReceived(
                            request=number, text=got.reply.text, usage=got.usage, cost=paid, problem=flaw
                        )
                    )
                    problem = flaw if flaw and attempt >= _BAD_SUMMARIES else problem
                    continue
                again = got.kind in ("transient", "rate_limit", "lost") and attempt <= state.agent.retries
                wait = backoff(attempt, got) if again else None
                before = state.window_of(facts)
                active.draft.record(e.RequestFailed(request=number, failure=got, cost=paid, retry_in=wait))
                smaller |= state.window_of(facts) != before
                if wait is None:
                    problem = f"{facts.model.name} failed: {got.message}"
                elif retry is None or wait > retry[1]:
                    retry = got, wait
            if waiting:
                await active.journal.commit()
    finally:
        for future in waiting:
            future.cancel()
    if smaller and state.compaction.plans < _PLANS:
        await _plan(active)
        return ""
    if retry and not problem:
        await pause(active, facts.model.endpoint, *retry)
    return problem
