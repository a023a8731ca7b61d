from orchestrator.session import commands as c
from tests.queries.scene import filler
from tests.runtime.world import SUMMARY

FACT = "the spare key is under the blue pot"


def story(found):
    return [(step["what"], step["source"], step["by"]) for step in found["steps"]]


def reading(scene, **keys):
    return scene.reading(filler("x", 60) + FACT + "\n" + filler("y", 60), *map(filler, "abcdefg"), **keys)


def test_a_compaction_takes_text_out_and_an_undo_brings_it_back(scene):
    session = reading(scene)
    scene.apply(session, c.Compact(force=True, budget=5000))
    scene.send(session, "Where is it?")
    found = scene.json("why", session, "Spare KEY is\nunder")
    entered, left = scene.seqs(session, "tool_finished")[0], scene.seqs(session, "context_rewritten")[0]
    assert story(found) == [("entered", "read_file result", ""), ("left", "read_file result", "compaction")]
    assert [step["seq"] for step in found["steps"]] == [entered, left] and not found["in_context"]
    assert f"handle {session[:6]}:{entered}" in scene.cli("why", session, FACT)

    scene.apply(session, c.Undo())
    scene.send(session, "And now?")
    found = scene.json("why", session, FACT)
    assert story(found)[-1] == ("restored", "read_file result", "undo") and found["in_context"]
    received = [n for n, request in enumerate(scene.model.requests, 1) if FACT.encode() in request.body]
    assert sorted(found["requests"] + found["summary_requests"]) == received
    assert found["summary_requests"] == [10] and found["missed_requests"] == [11]


def test_a_compaction_that_takes_many_holders_is_told_once(scene):
    session = scene.reading(*(filler(name) + FACT for name in "abcdefghijkl"))
    scene.apply(session, c.Compact(force=True, budget=5000))
    [left] = [line for line in scene.cli("why", session, FACT).splitlines() if "left with" in line]
    assert " items (" in left and left.endswith("by compaction")


def test_a_briefing_can_carry_text_or_make_it_up(scene):
    session = reading(scene, summary=f"{SUMMARY}\n{FACT}, and the dog is friendly")
    scene.apply(session, c.Compact(force=True, budget=5000))
    found = scene.json("why", session, FACT)
    assert story(found)[-1] == ("carried", "briefing", "compaction") and found["in_context"]
    assert story(scene.json("why", session, "dog is friendly")) == [("entered", "briefing", "compaction")]


def test_a_trim_is_named_in_a_fork_too(scene):
    session = reading(scene, max_old_tool_call_tokens=3000)
    found = scene.json("why", scene.fork(session), FACT)
    assert story(found)[-1] == ("left", "read_file result", "trim")
    assert {step["session"] for step in found["steps"]} == {session} and not found["in_context"]
    assert story(scene.json("why", scene.fork(session), "g says"))[-1][0] == "inherited"


def test_a_transfer_that_leaves_text_out_is_named(scene):
    source, target = reading(scene), scene.reading()
    scene.apply(
        target,
        c.Adopt(move="transfer", label="Sent.", source=source, at=scene.state(source).seq, budget=3000),
    )
    last = scene.json("why", target, FACT)["steps"][-1]
    assert (last["session"], last["what"], last["by"]) == (target, "left", "compaction")


def test_clipped_text_never_reached_the_model(scene):
    session = reading(scene, max_tool_result_tokens=200)
    found = scene.json("why", session, FACT)
    assert story(found) == [("clipped", "read_file result", "clip")]
    assert not found["requests"] and not any(FACT in request.text for request in scene.model.requests)


def test_the_system_prompt_counts_and_absent_text_is_said_to_be(scene):
    session = scene.reading("a", instruction="Never\x1b[2J guess.")
    found = scene.json("why", session, "guess")
    assert story(found) == [("entered", "system prompt", "prompt")] and found["requests"] == [1, 2]
    assert "\x1b" not in scene.cli("why", session, "guess")
    assert "never in the context" in scene.cli("why", session, FACT)
    assert "blank" in scene.cli("why", session, " ", code=2)
