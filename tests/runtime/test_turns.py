import asyncio
import datetime

import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import error, rate_limited, raw_call, say, use
from tests.harness import KEY_NAME, model_entry
from tests.runtime.world import user

FILES, SHELL = [{"type": "filesystem"}], [{"type": "shell"}]


@pytest.mark.parametrize("trouble", [error(529), rate_limited(), say("Half").cut(), say("Half").broken()])
def test_a_failed_call_is_recorded_and_tried_again_with_the_same_bytes(world, trouble):
    world.serve([trouble, "Whole."])
    session = world.run()
    assert world.state(session).conversation.reply == "Whole." and world.turns[0].body == world.turns[1].body
    assert world.events(session, e.RequestFailed)[0].retry_in is not None


@pytest.mark.parametrize(
    ("reply", "outcome", "words"),
    [
        (say("No.").stopped("refusal"), "failed", "refused"),
        (say("{").stopped("schema"), "failed", "schema"),
        (say("A long").stopped("length"), "done", "max_tokens"),
        (error(400, "Bad field."), "failed", "Bad field."),
    ],
)
def test_each_way_to_stop_says_why_and_leaves_a_session_that_goes_on(world, reply, outcome, words):
    world.serve([reply, "Fine."])
    session = world.run()
    ended = world.state(session).ended
    assert ended.outcome == outcome and words in ended.reason
    world.send(session, "Again.")
    assert world.state(session).status == "idle"


def test_a_paused_reply_is_continued(world):
    world.serve([say("Searching.").stopped("pause"), "Found."])
    assert world.state(world.run()).conversation.reply == "Found."


def test_a_call_cut_off_by_max_tokens_is_never_run(world):
    world.serve([use("write_file", path="a.txt", content="text " * 50).stopped("length"), "Sorry."])
    world.run(toolsets=FILES)
    assert "cut off" in world.turns[1].results[0].text and not (world.cwd / "a.txt").exists()


def test_odd_calls_get_error_results(world):
    calls = [
        raw_call("read_file", "{", id="same"),
        raw_call("nothing", "{}", id="same"),
        use("recall", query=7),
    ]
    world.serve([calls, "Oh."])
    world.run(toolsets=FILES)
    assert [result.error for result in world.turns[1].results] == [True] * 3


def test_a_refused_thinking_block_is_dropped_once(world):
    bound = error(
        400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
    )
    world.serve([use("list_directory", path="."), bound, "Done."], thinking=True)
    session = world.run(toolsets=FILES)
    assert [each.rewrite.kind for each in world.events(session, e.ContextRewritten)] == ["thinking"]
    assert world.turns[1].messages[1].thinking and not world.turns[2].messages[1].thinking


@pytest.mark.parametrize(("cooldown", "third"), [("1h", "spare"), ("0s", "scripted")])
def test_a_fallback_model_takes_over_until_its_cooldown_ends(world, cooldown, third):
    world.serve([error(500), "From the spare.", "Again."])
    models = {
        "main": model_entry(world.model),
        "spare": model_entry(world.model, model="spare", provider="openai"),
    }
    session = world.run(
        fallback={"models": ["spare"], "retries": -1, "cooldown": cooldown}, top={"models": models}
    )
    world.send(session, "More.")
    assert [request.model for request in world.turns] == ["scripted", "spare", third]


def test_a_refused_key_pauses_the_turn(world):
    world.serve([error(401, "Bad key."), "Hello."])
    session = world.run()
    assert world.state(session).status == "waiting" and KEY_NAME in world.archive.info(session).reason
    world.apply(session, c.Resume())
    assert world.state(session).conversation.reply == "Hello."


@pytest.mark.parametrize("limit", ["max_iterations", "max_consecutive_tool_calls"])
def test_a_loop_stops_at_its_limit(world, limit):
    world.serve(lambda _: use("list_directory", path="."))
    session = world.run(toolsets=FILES, **{limit: 4})
    assert limit in world.state(session).ended.reason and len(world.turns) == 4


def test_the_prompt_holds_its_surroundings_and_stays_frozen(world):
    (world.cwd / "AGENTS.md").write_text("Use tabs.")
    world.env["PLACE"] = "the attic"
    world.serve(["One.", "Two."])
    keys = {"add_date": True, "add_environment_info": True, "add_prompt_files": ["AGENTS.md"]}
    session = world.run(instruction="Work in ${env.PLACE}.", **keys)
    (world.cwd / "AGENTS.md").write_text("Use spaces.")
    world.runners.clear()
    world.send(session, "More.")
    first, second = world.turns
    assert first.system == second.system
    assert all(
        part in first.system
        for part in ("the attic", "Use tabs.", str(world.cwd), str(datetime.date.today().year))
    )


def test_a_resumed_request_equals_the_unbroken_one_and_is_stored_as_a_delta(world):
    (world.cwd / "a.txt").write_text("words " * 3000)
    world.serve([use("read_file", path="a.txt"), "Lost.", "Done."], thinking=True)
    world.before_reply = lambda request: asyncio.Event().wait() if len(world.turns) == 2 else asyncio.sleep(0)
    session = world.begin(toolsets=FILES)
    world.settle(until=lambda: len(world.turns) == 2)
    world.crash(session)
    world.settle()
    assert world.turns[1].body == world.turns[2].body
    assert world.events(session, e.RequestSent)[2].parts == ()


def test_a_crash_after_a_tools_effect_gives_outcome_unknown_and_no_second_run(world):
    world.serve([use("shell", cmd="echo once >> count; sleep 600"), "I will check."])
    session = world.begin(toolsets=SHELL)
    world.settle(until=lambda: (world.cwd / "count").exists() and (world.cwd / "count").read_text())
    world.crash(session)
    world.settle()
    assert (
        "Outcome unknown" in world.turns[1].results[0].text and (world.cwd / "count").read_text() == "once\n"
    )


def test_when_a_session_is_resumed_twice_the_first_writer_is_refused(world):
    world.serve([use("shell", cmd="touch zombie"), "From the second."])
    gate = asyncio.Event()
    world.before_reply = lambda request: gate.wait() if request is world.turns[0] else asyncio.sleep(0)
    session = world.begin(toolsets=SHELL)
    world.settle(until=lambda: world.turns)
    zombie = world.abandon(session)
    world.settle()
    gate.set()
    world.do(zombie)
    assert world.stale == 1 and world.state(session).conversation.reply == "From the second."
    assert not (world.cwd / "zombie").exists()


def test_a_session_whose_folder_was_renamed_can_be_given_the_new_one(world):
    (world.cwd / "a.txt").write_text("still here")
    world.serve(["Ready.", use("read_file", path="a.txt"), "Read."])
    session = world.run(toolsets=FILES)
    renamed = world.cwd.rename(world.cwd.with_name("renamed"))
    world.send(session, "Read it.")
    assert world.archive.info(session).need == "directory"
    world.post(session, c.UpdateSession(change=e.SessionChanged(cwd=str(renamed))))
    world.apply(session, c.Resume())
    assert "still here" in world.turns[-1].results[0].text


def test_a_message_queued_behind_an_approval_keeps_its_place(world):
    world.serve([use("shell", cmd="true"), "Both done."])
    session = world.run(toolsets=SHELL, setup={"yolo": False})
    name = world.post(session, c.Send(message=user("Also this.")))
    world.settle()
    assert world.writer.outcome(name) is None
    world.apply(session, c.Approve(asked=world.state(session).approvals[0].asked[0], approved=True))
    assert world.turns[1].results and world.turns[1].last_text == "Also this."


def test_a_time_limit_stops_a_hanging_tool(world):
    world.serve([use("shell", cmd="sleep 600")])
    session = world.run(toolsets=SHELL, setup={"timeout": 0.5})
    assert "Timed out" in world.state(session).ended.reason and world.state(session).safe


def test_pins_are_bounded_by_the_window(world):
    world.serve(["Hi."], 8000)
    assert "25%" in world.apply(world.run(), c.Pin(text="rule " * 5000))["error"]
