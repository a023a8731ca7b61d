"""This module sends one request to the model, streams the reply to viewers and records it."""

import asyncio
import math
from contextlib import closing

from orchestrator.context.compaction.limits import CHUNK_TOKENS
from orchestrator.context.gauge import ceiling, rough, trigger
from orchestrator.model.answers import Failure
from orchestrator.model.ports import ModelCall
from orchestrator.providers.price import cost, undercounted
from orchestrator.runtime.active import ActiveSession, AfterCommit
from orchestrator.runtime.live_reply import LiveReply
from orchestrator.runtime.model_access import BUDGET_POLL, credentials, reserve, wait_for_rate_limit
from orchestrator.session.outcomes import ModelAnswered
from orchestrator.system.tokenizer import load_vocabulary_soon


async def ask(active: ActiveSession) -> AfterCommit | None:
    state, journal = active.state, active.journal
    assert state.prompting.frozen
    facts = state.prompting.frozen.prompt.facts
    model, key = credentials(active, facts.model)
    body = await active.bodies.encode(journal, state.prompting.frozen.prompt)
    if state.capped and not await reserve(active, facts, ceiling(state.context())):
        await asyncio.sleep(BUDGET_POLL)
        return None
    estimated = rough(state.context())
    ticket = await wait_for_rate_limit(active, facts.model)
    number = active.bodies.record(journal, body, model.name)

    async def send() -> None:
        with closing(LiveReply(journal, number)) as live:
            got = await active.provider.call(number, ModelCall(model, body, key), live.add)
        paid = cost(got.usage, facts.price) if got.usage else None
        warning = ""
        if not isinstance(got, Failure):
            _warm_up_for_compaction(active, estimated, resting=got.stop != "tools")
            warning = undercounted(model, estimated, got.usage) if got.usage else ""
        active.report(ModelAnswered(number, got, paid, warning))
        await active.back_off(facts.model.endpoint)

    return AfterCommit(send, ticket)


def _warm_up_for_compaction(active: ActiveSession, tokens: int, *, resting: bool) -> None:
    """Warms up workers and the tokenizer. That takes seconds of CPU, so a busy turn puts it off."""
    context = active.state.context()
    near = tokens >= (trigger(context) or math.inf) / 2
    if tokens >= min(CHUNK_TOKENS, (context.summariser_window or math.inf) / 2) and (near or resting):
        active.host.expect_scatter()
    if near and tokens >= CHUNK_TOKENS:
        load_vocabulary_soon()
