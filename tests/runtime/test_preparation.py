"""Summaries that are written while the agent works on."""

import asyncio

import pytest

from orchestrator.queries.costs import costs
from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import error
from tests.harness import model_entry
from tests.runtime.test_compaction import FILES, compactions, reading, write_files
from tests.runtime.world import SUMMARY, is_summary, user

WINDOW = 30_000


def begin(world, rounds, summary=SUMMARY, held=lambda request: False, **keys):
    """About 700 tokens a round. Summaries for which `held` is true wait for `world.release`."""
    write_files(world, rounds, 2800)
    world.serve(reading(rounds, summary), WINDOW, thinking=True)
    world.release = asyncio.Event()

    async def hold(request):
        if is_summary(request) and held(request):
            await world.release.wait()

    world.before_reply = hold
    return world.begin(toolsets=FILES, **keys)


def until(world, session, kind, count=1):
    world.settle(until=lambda: len(world.events(session, kind)) >= count)


def between(world, session, first, last):
    events = world.events(session)
    kinds = [type(event) for event in events]
    return events[kinds.index(first) : kinds.index(last, kinds.index(first))]


def test_the_agent_works_on_and_then_finds_the_summary_ready_with_what_came_since_verbatim(world):
    session = begin(world, 50, held=lambda _: True)
    until(world, session, e.PreparationStarted)
    until(world, session, e.ReplyReceived, len(world.events(session, e.ReplyReceived)) + 10)
    assert world.summaries and not world.events(session, e.SummaryReceived)
    world.release.set()
    until(world, session, e.ContextRewritten)
    waited = between(world, session, e.CompactionStarted, e.ContextRewritten)
    assert [type(event) for event in waited] == [e.CompactionStarted, e.CompactionPlanned]
    since = [
        x.result
        for x in between(world, session, e.PreparationStarted, e.ContextRewritten)
        if hasattr(x, "result")
    ]
    kept = [entry.item for entry in world.state(session).view]
    assert len(since) >= 10 and all(result in kept for result in since)
    assert SUMMARY in compactions(world, session)[0].briefing.text
    world.settle()
    assert world.state(session).conversation.reply == "Done." and not world.model.overflows


def test_a_summary_that_is_late_is_waited_for_and_not_asked_for_again(world):
    session = begin(world, 45, held=lambda _: True)
    until(world, session, e.CompactionPlanned)
    asked = len(world.summaries)
    world.release.set()
    until(world, session, e.ContextRewritten)
    assert len(world.summaries) == asked == compactions(world, session)[0].receipt.chunks


def test_a_kill_repeats_only_the_missing_chunks(world):
    session = begin(world, 45, held=lambda request: "Stretch 2 of" in request.text)
    until(world, session, e.SummaryReceived)
    assert len(world.summaries) == 2
    world.crash(session)
    world.release.set()
    until(world, session, e.ContextRewritten)
    first, second, again = world.summaries[:3]
    assert again.body == second.body and [each.body for each in world.summaries].count(first.body) == 1
    assert not between(world, session, e.CompactionStarted, e.ContextRewritten)[2:]


def test_a_turn_ends_without_waiting_and_an_idle_session_asks_for_nothing(world):
    session = begin(world, 28, held=lambda _: True)
    until(world, session, e.TurnEnded)
    asked = len(world.summaries)
    assert asked and world.state(session).status == "idle"
    world.post(session, c.Send(message=user("And now?")))
    until(world, session, e.TurnEnded, 2)
    world.release.set()
    world.settle()
    assert len(world.events(session, e.SummaryReceived)) == asked == len(world.summaries)
    assert not compactions(world, session) and world.state(session).preparation


def test_an_interrupt_stops_the_calls_and_they_are_not_made_again_while_idle(world):
    session = begin(world, 45, held=lambda _: True)
    until(world, session, e.PreparationStarted)
    world.settle(until=lambda: len(world.summaries) == 2)
    world.apply(session, c.Interrupt())
    assert len(world.summaries) == 2 and not world.state(session).requests.ahead


@pytest.mark.parametrize("arrived", [True, False])
def test_a_manual_compaction_outdates_it_and_its_cost_is_recorded(world, arrived):
    session = begin(world, 28, held=lambda _: not arrived)
    until(world, session, e.TurnEnded)
    world.post(session, c.Compact(use_model=False))
    until(world, session, e.PreparationDropped)
    world.release.set()
    world.settle()
    spent = costs(world.archive, session)
    paid = [call for call in spent.calls if call.purpose == "compaction"]
    assert paid and all(call.outcome == "dropped" and call.usd > 0 for call in paid)
    assert spent.own_usd == pytest.approx(sum(call.usd for call in spent.calls))
    assert SUMMARY not in compactions(world, session)[0].briefing.text


def test_a_pin_does_not_outdate_it(world):
    session = begin(world, 45)
    until(world, session, e.PreparationStarted)
    world.post(session, c.Pin(text="Use tabs."))
    until(world, session, e.ContextRewritten)
    assert world.events(session, e.CompactionPlanned)[0].prepared and world.state(session).pins


def test_more_than_can_stay_verbatim_gets_chunks_of_its_own(world):
    session = begin(world, 45)
    until(world, session, e.SummaryReceived, 2)
    for part in range(3):
        world.post(session, c.Send(message=user(f"Part {part}: " + "some more words " * 2500)))
    until(world, session, e.ContextRewritten)
    early, late = (
        world.events(session, kind)[0].plan for kind in (e.PreparationStarted, e.CompactionPlanned)
    )
    assert late.cuts[:2] == early.cuts and len(world.summaries) == len(late.cuts) > 2
    seen = "".join(
        [*(each.text for each in world.summaries), *(it.item.text for it in world.state(session).view)]
    )
    assert all(each.result.text[:40] in seen for each in world.events(session, e.ToolFinished))
    assert all(f"Part {part}: " in seen for part in range(3))


def test_a_summariser_that_fails_does_not_hold_up_the_turn_and_is_not_pestered(world):
    session = begin(world, 30, summary=error(400, "No."))
    world.settle()
    assert world.state(session).conversation.reply == "Done." and len(world.summaries) == 2


def test_a_summarisers_key_is_not_needed_before_the_trigger(world):
    main = model_entry(world.serve(None), WINDOW)
    other = main | {"token_key": "MISSING_KEY"}
    session = begin(world, 30, compaction_model="other", top={"models": {"main": main, "other": other}})
    world.settle()
    assert world.events(session, e.PreparationStarted) and not world.summaries
    assert world.state(session).conversation.reply == "Done."


@pytest.mark.parametrize("setting", ["background_compaction", "session_compaction"])
def test_a_setting_turns_it_off(world, setting):
    session = begin(world, 30, **{setting: False})
    world.settle()
    assert not world.events(session, e.PreparationStarted) and not world.summaries
