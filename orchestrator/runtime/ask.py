"""One step of a turn: a request to the model, and its reply."""

import asyncio
import math
import time

from orchestrator.context.compaction.room import CHUNK_TOKENS
from orchestrator.context.gauge import ceiling, level, rough
from orchestrator.model.answers import Failure
from orchestrator.providers import api
from orchestrator.providers.price import cost, undercounted
from orchestrator.runtime import external
from orchestrator.runtime.access import BUDGET_POLL, reach, reserve, take_turn
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.prompt import enter_directory, freeze
from orchestrator.session import turn
from orchestrator.session.events import SessionChanged
from orchestrator.system.tokenizer import load_vocabulary_soon

_SHOW_EVERY = 0.05


class Typing:
    """Passes a reply's text to viewers in few messages."""

    def __init__(self, journal: Journal, request: int) -> None:
        self._journal, self._request = journal, request
        self._shown = 0
        self._unshown: list[str] = []

    def add(self, text: str) -> None:
        if self._journal.watched:
            if not self._unshown:
                asyncio.get_running_loop().call_later(_SHOW_EVERY if self._shown else 0, self._show)
            self._unshown.append(text)

    def _show(self) -> None:
        text, self._unshown = "".join(self._unshown), []
        if self._request in self._journal.state.requests.open:
            self._journal.store.show(self._journal.state.id, self._request, self._shown, text)
        self._shown += len(text)


async def ask(active: ActiveSession) -> turn.Ending | None:
    state, draft, journal = active.state, active.draft, active.journal
    assert state.turn
    # A fallback keeps the step that it was chosen for, however short the cooldown.
    settled = not state.prompting.stale and not state.turn.failures
    if (
        state.prompting.choice
        and settled
        and time.time() - state.prompting.choice_since > state.agent.cooldown
    ):
        draft.record(SessionChanged(choice=0))
    if state.prompting.stale or not state.turn.replies:
        await enter_directory(active)
    if state.prompting.stale:
        await freeze(active)
    if state.chosen.model.external:
        await external.prompt(active)
        return None
    ending = turn.make_room(draft)
    if ending or state.compaction or state.prompting.stale:
        return ending
    assert state.prompting.frozen
    facts = state.prompting.frozen.prompt.facts
    model, key = reach(active, facts.model)
    body = await active.bodies.encode(journal, state.prompting.frozen.prompt)
    if state.capped and not await reserve(active, facts, ceiling(state.context())):
        await asyncio.sleep(BUDGET_POLL)
        return None
    estimated = rough(state.context())
    ticket = await take_turn(active, facts.model)
    number = active.bodies.record(journal, body, model.name)
    [delay] = await journal.commit([ticket])
    if delay:
        await asyncio.sleep(delay)
    got = await api.call(model, body, key, Typing(journal, number).add)
    paid = cost(got.usage, facts.price) if got.usage else None
    if not isinstance(got, Failure):
        _foresee_compaction(active, estimated, resting=got.stop != "tools")
        warning = undercounted(model, estimated, got.usage) if got.usage else ""
        return turn.replied(draft, number, got, paid, warning)
    next_step = turn.failed(draft, number, got, paid)
    if next_step is None or isinstance(next_step, turn.Ending):
        return next_step
    await pause(active, facts.model.endpoint, got, next_step)
    return None


def _foresee_compaction(active: ActiveSession, tokens: int, *, resting: bool) -> None:
    """Getting ready takes seconds of CPU, so a busy turn goes without until the gauge warns."""
    context = active.state.context()
    near = level(context, tokens) != "normal"
    if tokens >= min(CHUNK_TOKENS, (context.summariser_window or math.inf) / 2) and (near or resting):
        active.host.expect_scatter()
    if near and tokens >= CHUNK_TOKENS:
        load_vocabulary_soon()


async def pause(active: ActiveSession, endpoint: str, failure: Failure, seconds: float) -> None:
    """Waits before a retry. A rate limit holds back the endpoint's other sessions too."""
    if failure.kind == "rate_limit":
        await active.journal.store.slow(endpoint, seconds)
    await active.journal.commit()
    await asyncio.sleep(seconds)
