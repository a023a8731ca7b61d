"""Providers that fail, refuse or say nothing."""

import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import Reply, error, rate_limited, refuse, say, spend_limit, think, use
from tests.harness import model_entry
from tests.providers.scenes import png

FILES = [{"type": "filesystem"}]
LOOK = use("list_directory", path=".")


def with_spare(world):
    models = {"main": model_entry(world.model), "spare": model_entry(world.model, model="spare-model")}
    return {"fallback": {"models": ["spare"]}, "top": {"models": models}}


def waits(world, session):
    return [failed.retry_in for failed in world.events(session, e.RequestFailed)]


@pytest.mark.parametrize("trouble", [error(529), rate_limited(0)])
def test_an_outage_of_minutes_is_waited_out(world, trouble):
    world.serve([trouble] * 15 + ["Back."])
    session = world.run()
    assert world.state(session).conversation.reply == "Back."
    assert sum(waits(world, session)) > 180 and max(waits(world, session)) < 40


def test_sessions_that_fail_together_come_back_apart_and_give_up_in_the_end(world):
    world.serve(lambda _: error(529))
    first, second = world.begin(), world.begin()
    world.settle()
    assert waits(world, first) != waits(world, second)
    assert "after 25 tries" in world.state(first).ended.reason


def test_a_given_number_of_retries_holds_although_it_is_the_usual_one(world):
    world.serve(lambda _: error(529))
    assert "after 5 tries" in world.state(world.run(fallback={"retries": 4})).ended.reason


def test_a_fallback_is_not_kept_waiting(world):
    world.serve(lambda request: "Spare." if request.model == "spare-model" else error(529))
    assert len(waits(world, world.run(**with_spare(world)))) == 5


@pytest.mark.parametrize("nothing", [Reply(), say(" \n"), think("Hm.")])
def test_an_empty_reply_is_asked_for_again_and_is_never_done(world, nothing):
    world.serve([LOOK, nothing, "Found.", LOOK, nothing, nothing, nothing])
    session = world.run(toolsets=FILES)
    assert world.state(session).conversation.reply == "Found."
    world.send(session, "Again.")
    ended = world.state(session).ended
    assert ended.outcome == "failed" and "empty" in ended.reason and len(world.turns) == 7
    assert all(failed.cost for failed in world.events(session, e.RequestFailed))


@pytest.mark.parametrize("status", [400, 429])
def test_a_spending_limit_leaves_the_session_waiting(world, status):
    world.serve([spend_limit(status), "Paid."])
    session = world.run()
    state = world.state(session)
    assert state.status == "waiting" and "spending limit" in state.turn.paused.reason
    assert "2027-01-01" in state.turn.paused.reason and len(world.turns) == 1
    world.apply(session, c.Resume())
    assert world.state(session).conversation.reply == "Paid."


def test_a_refusal_goes_to_the_fallback_and_its_calls_never_run(world):
    refused = use("write_file", path="a.txt", content="a").stopped("refusal")
    world.serve(lambda request: "Spare." if request.model == "spare-model" else refused)
    session = world.run(toolsets=FILES, **with_spare(world))
    assert world.state(session).conversation.reply == "Spare." and not (world.cwd / "a.txt").exists()


def test_what_was_refused_is_not_sent_again_even_in_a_briefing_until_it_is_asked_for(world):
    world.serve(lambda request: refuse() if b"forbidden" in request.body else "Fine. " * 400)
    session = world.run("Hello.")
    world.send(session, "Something forbidden.")
    assert "This could enable harm" in world.state(session).ended.reason
    for _ in range(6):
        world.send(session, "Something else.")
    world.apply(session, c.Compact(use_model=False))
    world.send(session, "More.")
    assert world.state(session).status == "idle" and world.state(session).conversation.summary == ""
    assert [each.rewrite.kind for each in world.events(session, e.ContextRewritten)] == [
        "aside",
        "compaction",
    ]
    world.apply(session, c.Undo()), world.apply(session, c.Undo())
    assert any("forbidden" in entry.item.text for entry in world.state(session).view)


def test_an_image_that_the_provider_refuses_is_set_aside_and_earlier_ones_stay(world):
    (world.cwd / "a.png").write_bytes(png(10, 10))
    (world.cwd / "b.png").write_bytes(png(20, 20))
    reads = [use("read_file", path=name) for name in ("a.png", "b.png")]
    world.serve([*reads, error(400, "Could not process image"), "Seen one."])
    session = world.run(toolsets=FILES)
    state = world.state(session)
    assert state.conversation.reply == "Seen one."
    assert [len(entry.item.images) for entry in state.view if hasattr(entry.item, "call")] == [1, 0]
    assert "Could not process image" in world.events(session, e.ContextRewritten)[0].rewrite.reason
