"""This module requests compaction summaries from the model, and records each as it arrives."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.context.compaction.records import SummaryJob
from orchestrator.context.gauge import ceiling
from orchestrator.context.view import Context
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Entry, Message, ModelFacts, Prompt
from orchestrator.model.ports import ModelCall
from orchestrator.providers import api
from orchestrator.providers.price import cost
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.model_access import credentials, describe, hold, reserve, ticket
from orchestrator.runtime.request_bodies import record_whole
from orchestrator.session import outcomes as o
from orchestrator.session.background_compaction import owed
from orchestrator.system.tokenizer import load_vocabulary_soon

_ANY_MODEL_WRITES = 4096
"""A summary may use this many tokens even if the agent's `max_tokens` is lower."""


async def send_ahead(active: ActiveSession) -> None:
    """Requests summaries in the background. A missing key does not stop a turn that needs none yet."""
    if wanted := owed(active.state, time.time()):
        load_vocabulary_soon()
        facts = None
        with suppress(SegueError):
            facts = await describe(active, active.state.chosen.summariser)
        if facts:
            await send(active, facts, wanted, ahead=True)


async def send(
    active: ActiveSession, facts: ModelFacts, wanted: Sequence[SummaryJob], ahead: bool = False
) -> None:
    """Asks once for each summary that the budgets allow."""
    state = active.state
    model, key = credentials(active, facts.model)
    bodies: dict[int, bytes] = {}
    for job in wanted:
        most = min(job.max_tokens, max(facts.max_tokens, _ANY_MODEL_WRITES))
        sized = facts.model_copy(update={"max_tokens": most})
        prompt = Prompt(facts=sized, system=job.system)
        view = [Entry("", Message(origin="user", text=job.text))]
        if state.capped:
            tokens = ceiling(Context(view, view, prompt))
            # One that does not fit waits for those in flight, which may cost less than they reserved.
            if ahead or state.requests.open:
                fits = await hold(active, sized, tokens) is None
            else:
                fits = await reserve(active, sized, tokens)
            if not fits:
                break
        body = api.encoder(prompt, lambda _: b"").encode(view)
        purpose = {"job": job.key, "label": job.label, "ahead": ahead}
        bodies[record_whole(active.journal, body, {}, model=model.name, **purpose)] = body
    if not bodies:
        return
    delays = await active.journal.commit([ticket(active, facts.model)] * len(bodies))
    calls = [ModelCall(model, body, key, delay) for body, delay in zip(bodies.values(), delays, strict=True)]
    answers = active.host.scatter(calls) if len(calls) > 1 else [_call_here(active, min(bodies), calls[0])]
    for number, answer in zip(bodies, map(asyncio.ensure_future, answers), strict=True):
        active.summaries[number] = answer, facts.price
        answer.add_done_callback(lambda _: active.journal.wakeup.set())


async def _call_here(active: ActiveSession, number: int, call: ModelCall) -> ModelResponse | Failure:
    await asyncio.sleep(call.delay)
    return await active.provider.call(number, call, lambda _: None)


def collect(active: ActiveSession) -> bool:
    """Reports finished summaries, and returns whether there were any. Cancels abandoned requests."""
    came = False
    for number, (answer, price) in list(active.summaries.items()):
        if active.state.requests.unanswered(number) is None:
            del active.summaries[number]
            answer.cancel()
        elif answer.done():
            del active.summaries[number]
            got, came = answer.result(), True
            active.report(o.ModelAnswered(number, got, cost(got.usage, price) if got.usage else None))
    return came


async def await_next(active: ActiveSession, seconds: float | None = None) -> None:
    if active.summaries:
        answers = [answer for answer, _ in active.summaries.values()]
        await asyncio.wait(answers, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    collect(active)


async def wait_for_summary(active: ActiveSession) -> None:
    """Keeps an idle session waiting for background summaries, which are paid for and can be used later."""
    if not active.journal.has_command:
        await await_next(active)
