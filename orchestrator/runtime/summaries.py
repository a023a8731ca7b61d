"""Asking for summaries. Each is committed as it comes, so a crash repeats only the rest."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.context.compaction.records import SummaryJob
from orchestrator.context.gauge import ceiling
from orchestrator.context.view import Context
from orchestrator.model.answers import Answer, Failure
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Entry, Message, ModelFacts, Prompt
from orchestrator.model.ports import ModelCall
from orchestrator.providers import api
from orchestrator.providers.price import cost
from orchestrator.runtime import delta
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.model_access import credentials, describe, hold, reserve, ticket
from orchestrator.session import outcomes as o
from orchestrator.session.background_compaction import owed
from orchestrator.system.tokenizer import load_vocabulary_soon

_ANY_MODEL_WRITES = 4096
"""Tokens that a summary may take even if the agent's replies are held to fewer."""


async def send_ahead(active: ActiveSession) -> None:
    """Does not wait for the answers. A missing key is no reason to stop a turn that does not need it yet."""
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
            # One that does not fit waits for those already asked for, which may cost less than they hold.
            if ahead or state.requests.open:
                fits = await hold(active, sized, tokens) is None
            else:
                fits = await reserve(active, sized, tokens)
            if not fits:
                break
        body = bodies[state.requests.sent + 1] = api.encoder(prompt, lambda _: b"").encode(view)
        sha256, parts = hashlib.sha256(body).hexdigest(), delta.parts([body], {}, active.journal.keep)
        active.report(o.RequestEncoded(model.name, sha256, parts, job=job.key, label=job.label, ahead=ahead))
    if not bodies:
        return
    delays = await active.journal.commit([ticket(active, facts.model)] * len(bodies))
    calls = [ModelCall(model, body, key, delay) for body, delay in zip(bodies.values(), delays, strict=True)]
    answers = active.host.scatter(calls) if len(calls) > 1 else [_call_here(active, min(bodies), calls[0])]
    for number, answer in zip(bodies, map(asyncio.ensure_future, answers), strict=True):
        active.summaries[number] = answer, facts.price
        answer.add_done_callback(lambda _: active.journal.wakeup.set())


async def _call_here(active: ActiveSession, number: int, call: ModelCall) -> Answer | Failure:
    await asyncio.sleep(call.delay)
    return await active.provider.call(number, call, lambda _: None)


def collect(active: ActiveSession) -> bool:
    """Reports the answers that have come, and says if any has. Stops the calls that were given up."""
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


async def await_next(active: ActiveSession) -> None:
    if active.summaries:
        answers = [answer for answer, _ in active.summaries.values()]
        await asyncio.wait(answers, return_when=asyncio.FIRST_COMPLETED)
    collect(active)


async def wait_for_summary(active: ActiveSession) -> None:
    """Nothing else is owed, but what was asked for ahead is paid for, and the next turn can use it."""
    if not active.journal.has_command:
        await await_next(active)
