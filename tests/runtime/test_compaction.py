import asyncio
import itertools
import random
import re

import pytest
from PIL import Image as Pillow

from orchestrator.context.gauge import measure
from orchestrator.model.errors import Remedy
from orchestrator.queries.costs import costs
from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import error, say, too_large, use
from tests.harness import model_entry
from tests.runtime.world import SUMMARY, is_summary, user

FILES = [{"type": "filesystem"}]


def write_files(world, count, size):
    for n in range(count):
        lines = (f"file {n} line {i} says token_{n}_{i} and nothing else\n" for i in itertools.count())
        (world.cwd / f"f{n}.txt").write_text("".join(itertools.islice(lines, size // 50))[:size])


def reading(rounds, summary=SUMMARY, then=("Done.",)):
    """A script that reads f0.txt, f1.txt and so on, one a round."""
    steps = itertools.chain(
        (use("read_file", path=f"f{n}.txt") for n in range(rounds)), then, itertools.repeat("Yes.")
    )

    def script(request):
        step = summary if is_summary(request) else next(steps)
        return step(request) if callable(step) else step

    return script


def long_session(world, rounds=10, size=4000, window=200_000, summary=SUMMARY, **keys):
    write_files(world, rounds, size)
    world.serve(reading(rounds, summary), window, thinking=True)
    return world.run(toolsets=FILES, **keys)


def compactions(world, session):
    return [
        each.rewrite
        for each in world.events(session, e.ContextRewritten)
        if each.rewrite.kind == "compaction"
    ]


@pytest.mark.slow
def test_five_hundred_rounds_in_a_small_window_keep_the_task_the_pin_and_the_originals(world):
    write_files(world, 500, 2000)
    recall = use("recall", query="token_2_7")
    world.serve(reading(500, "Nothing to say.", (recall, "Done.")), 20_000, thinking=True)
    session = world.begin("Audit every file.", toolsets=FILES)
    world.post(session, c.Pin(text="Never touch migrations/."))
    world.settle()
    assert (
        world.state(session).conversation.reply == "Done."
        and len(world.turns) == 502
        and not world.model.overflows
    )
    assert len(compactions(world, session)) > 10
    assert all(
        "Audit every file." in each.text and "Never touch migrations/." in each.text for each in world.turns
    )
    line = "file 2 line 7 says token_2_7 and nothing else"
    assert line not in world.turns[-2].text and line in world.turns[-1].results[0].text


def test_the_agent_carries_on_after_a_compaction_in_mid_task(world):
    session = long_session(world, 30, window=12_000)
    assert compactions(world, session) and world.state(session).conversation.reply == "Done."
    assert len(world.events(session, e.TurnEnded)) == 1 and not world.model.overflows


@pytest.mark.parametrize("summary", [say(" "), say(SUMMARY).stopped("length"), error(400, "No.")])
def test_a_bad_summary_is_recorded_and_never_committed(world, summary):
    session = long_session(world, summary=summary)
    before = world.state(session)
    world.apply(session, c.Compact())
    after = world.state(session)
    assert after.view == before.view and world.events(session, e.CompactionFailed)
    attempts = [call for call in costs(world.archive, session).calls if call.purpose == "compaction"]
    assert len(attempts) == len(world.summaries) > 0
    assert after.spending.cost - before.spending.cost == pytest.approx(sum(call.usd for call in attempts))
    assert (after.spending.cost > before.spending.cost) == (summary.status == 200)


def test_automatic_compaction_does_without_a_model_that_keeps_failing(world):
    session = long_session(world, 30, window=12_000, summary=error(400, "No."))
    assert world.state(session).conversation.reply == "Done."
    assert {rewrite.receipt.method for rewrite in compactions(world, session)} == {"extractive"}


def test_a_prompt_that_cannot_shrink_causes_no_loop(world):
    write_files(world, 3, 100)
    world.serve(reading(3), 8000)
    session = world.run(toolsets=FILES, compaction_threshold=0.3, instruction="Mind the rule. " * 900)
    [stuck] = world.events(session, e.CompactionFailed)
    assert "system prompt" in stuck.reason and world.state(session).conversation.reply == "Done."


def test_a_prompt_larger_than_the_window_stops_with_the_reason(world):
    world.serve(reading(0), 4000)
    session = world.run(instruction="Mind the rule. " * 3000)
    assert world.state(session).status == "failed" and "system prompt" in world.state(session).ended.reason
    assert not world.model.requests


def test_ten_large_parallel_results_still_fit(world):
    write_files(world, 17, 16_000)
    burst = [use("read_file", path=f"f{n}.txt") for n in range(7, 17)]
    world.serve(reading(6, then=(burst, "Done.")), 40_000)
    session = world.run(toolsets=FILES)
    assert world.state(session).conversation.reply == "Done." and not world.model.overflows
    assert len(world.turns[-1].results) == 10


def overflowing(world, **keys):
    write_files(world, 30, 4000)
    world.serve(reading(30), 12_000, thinking=True)
    return world.run(toolsets=FILES, top={"models": {"main": model_entry(world.model, 1_000_000, **keys)}})


def test_an_overflow_that_names_no_window_is_recovered_from_each_time(world):
    session = overflowing(world, provider="openai", api_type="openai_responses")
    refused = [request for request in world.model.overflows if not is_summary(request)]
    assert (
        world.state(session).conversation.reply == "Done."
        and len(compactions(world, session)) == len(refused) > 1
    )


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_an_overflow_teaches_the_window_and_is_recovered_from(world, provider):
    session = overflowing(world, provider=provider)
    state = world.state(session)
    assert state.conversation.reply == "Done." and 1 <= len(world.model.overflows) <= 2
    assert (state.context().window, state.window_source) == (12_000, "an overflow message")


def test_a_413_is_an_overflow(world):
    write_files(world, 8, 4000)
    world.serve(reading(8, then=(too_large(), "Done.")))
    session = world.run(toolsets=FILES)
    assert (
        world.state(session).conversation.reply == "Done."
        and len(world.turns[-1].body) < len(world.turns[-2].body) * 0.7
    )


def test_with_session_compaction_off_only_a_manual_one_runs(world):
    session = long_session(world, 30, window=12_000, session_compaction=False)
    assert world.state(session).ended.remedy == Remedy("compact", session) and not world.summaries
    world.apply(session, c.Compact())
    assert len(compactions(world, session)) == 1


def test_messages_sent_during_a_slow_compaction_arrive_once_in_order(world):
    session, gate = long_session(world), asyncio.Event()
    world.before_reply = lambda _: gate.wait()
    world.post(session, c.Compact())
    world.settle(until=lambda: world.summaries)
    assert world.archive.info(session).gauge == "compacting"
    for text in ("First thing.", "Second thing."):
        world.post(session, c.Send(message=user(text)))
    gate.set()
    world.settle()
    assert re.findall("First thing|Second thing", world.turns[-1].text) == ["First thing", "Second thing"]


def test_a_compaction_killed_halfway_repeats_only_its_missing_chunks(world):
    session = long_session(world, 24, 30_000, window=1_000_000)
    world.before_reply = lambda request: (
        asyncio.Event().wait() if request in world.summaries[1:2] else asyncio.sleep(0)
    )
    world.post(session, c.Compact())
    world.settle(
        until=lambda: (
            world.scattered and len(world.events(session, e.SummaryReceived)) == world.scattered[0] - 1
        )
    )
    world.crash(session)
    world.settle()
    [rewrite] = compactions(world, session)
    assert rewrite.receipt.chunks > 2 and len(world.summaries) == rewrite.receipt.chunks + 1
    assert world.summaries[-1].body == world.summaries[1].body


def test_a_smaller_summariser_lowers_the_trigger_and_sizes_the_chunks(world):
    write_files(world, 30, 4000)
    world.serve(reading(30))
    models = {"main": model_entry(world.model), "small": model_entry(world.model, 16_000, model="small")}
    session = world.run(toolsets=FILES, compaction_model="small", top={"models": models})
    assert compactions(world, session) and {request.model for request in world.summaries} == {"small"}
    assert all(request.tokens <= 16_000 for request in world.model.requests)


def test_the_gauge_is_occupancy_and_is_right_at_once_after_a_compaction(world):
    session = long_session(world, 20)
    before = world.state(session)
    assert measure(before.context()).tokens == pytest.approx(world.turns[-1].tokens, rel=0.03)
    world.apply(session, c.Compact())
    gauge = measure(world.state(session).context())
    world.send(session, "Well?")
    assert gauge.tokens == pytest.approx(world.turns[-1].tokens, rel=0.15)
    assert world.state(session).spending.cost > before.spending.cost


def test_undo_restores_the_earlier_view_and_keeps_what_came_since(world):
    session = long_session(world)
    world.apply(session, c.Pin(text="Old rule."))
    earlier = [entry.ref for entry in world.state(session).view]
    world.apply(session, c.Compact(use_model=False))
    world.send(session, "A later question.")
    world.apply(session, c.Unpin(text="old"))
    world.apply(session, c.Undo())
    world.send(session, "And now?")
    assert [entry.ref for entry in world.state(session).view][:-4] == earlier[:-1]
    assert "file 0 line 7" in world.turns[-1].text and "A later question." in world.turns[-1].text
    assert "Old rule." not in world.turns[-1].text
    assert "no compaction" in world.apply(session, c.Undo())["error"]


def test_trims_come_in_batches_with_a_stable_prefix_between_them(world):
    session = long_session(world, 40, 2000, max_old_tool_call_tokens=5000)
    trims = world.events(session, e.ContextRewritten)
    assert 1 < len(trims) < 12 and all(
        each.rewrite.tokens_before > each.rewrite.tokens_after for each in trims
    )
    pairs = itertools.pairwise(request.body for request in world.turns)
    assert sum(not new.startswith(old[:-10]) for old, new in pairs) == len(trims)


@pytest.mark.parametrize("limit", [{"max_old_tool_call_tokens": 1000}, {"num_history_items": 6}])
def test_a_trim_is_an_event_with_its_reason_and_sizes_and_can_be_undone(world, limit):
    session = long_session(world, 4, 2000, **limit)
    [trim] = (each.rewrite for each in world.events(session, e.ContextRewritten))
    assert next(iter(limit)) in trim.reason and trim.tokens_before > trim.tokens_after > 0
    assert "file 0 line 7" not in repr([entry.item for entry in world.state(session).view])
    world.apply(session, c.Undo())
    state = world.state(session)
    assert [entry.item.text for entry in state.view] == [entry.item.text for entry in state.history]


@pytest.mark.parametrize("use_model", [True, False])
def test_a_short_conversation_is_compacted_only_by_force(world, use_model):
    world.serve(reading(0))
    session = world.run()
    assert world.apply(session, c.Compact(use_model=use_model))["remedy"]["action"] == "force"
    world.apply(session, c.Compact(use_model=use_model, force=True))
    assert len(compactions(world, session)) == 1 and len(world.summaries) == use_model
    world.send(session, "Go on.")
    assert "Do the task." in world.turns[-1].text and "Briefing" in world.turns[-1].text


def test_eight_messages_are_compacted_however_short_they_are(world):
    world.serve(reading(0))
    session = world.run()
    for text in ("Two.", "Three.", "Four."):
        world.send(session, text)
    world.apply(session, c.Compact())
    assert len(compactions(world, session)) == 1 and "Two." in world.summaries[0].text
    assert [entry.item.text for entry in world.state(session).view[-2:]] == ["Four.", "Yes."]


def test_no_model_is_suggested_only_where_it_would_help(world):
    session = long_session(world, summary=error(400, "No."))
    world.apply(session, c.Compact())
    world.apply(session, c.Compact(budget=10))
    no_summary, no_room = world.events(session, e.CompactionFailed)
    assert no_summary.remedy == Remedy("no_model") and no_room.remedy is None


def test_a_hook_can_veto_a_compaction_and_another_hears_of_one(world):
    hooks = {
        "before_compaction": [
            {"type": "command", "command": "test -e leave || { echo Not now >&2; exit 2; }"}
        ],
        "after_compaction": [{"type": "command", "command": "cat > heard"}],
    }
    session = long_session(world, hooks=hooks)
    world.apply(session, c.Compact())
    assert world.events(session, e.CompactionFailed)[0].reason == "Not now" and not world.summaries
    (world.cwd / "leave").touch()
    world.apply(session, c.Compact())
    assert "tokens_after" in (world.cwd / "heard").read_text()


def test_screenshots_are_stored_once_through_five_compactions(world):
    for n in range(40):
        Pillow.frombytes("L", (316, 316), random.Random(n).randbytes(316**2)).save(world.cwd / f"{n}.png")
    steps = itertools.chain.from_iterable([use("read_file", path=f"{n}.png"), "Seen."] for n in range(40))
    world.serve(lambda request: SUMMARY if is_summary(request) else next(steps))
    session = world.run(toolsets=FILES)
    for n in range(1, 40):
        world.send(session, f"Now screen {n}.")
        if n % 7 == 0:
            world.apply(session, c.Compact(force=True))
    assert len(compactions(world, session)) == 5 and any(
        request.messages[-1].images for request in world.turns
    )
    query = "SELECT (SELECT sum(length(data)) FROM blobs) + (SELECT sum(length(body)) FROM events)"
    assert 40 * 100_000 * 0.9 < world.writer.db.value(query) < 40 * 100_000 * 1.1
