import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.harness import model_entry
from tests.queries.scene import FILES, filler

APIS = {
    "anthropic": {},
    "chat": {"provider": "openai"},
    "responses": {
        "provider": "openai",
        "provider_opts": {"context_size": 200_000, "api_type": "openai_responses"},
    },
}


def changes(found):
    return [(each["change"], each["name"]) for each in found["changes"]]


@pytest.mark.parametrize("api", APIS)
def test_growth_keeps_the_cache_and_a_trim_breaks_it(scene, api):
    scene.serve([])
    models = {"main": model_entry(scene.model, **APIS[api])}
    session = scene.reading(*map(filler, "abcdefgh"), max_old_tool_call_tokens=3000, top={"models": models})
    assert scene.state(session).chosen.model.api.endswith(api)
    grown = scene.json("replay", session, "--diff", 1, 2)
    assert changes(grown) == [("added", "read_file call"), ("added", "read_file result")]
    assert grown["cache"]["broke_at"] is None and grown["cache"]["cause"] is None
    assert changes(scene.json("replay", session, "--diff", 2, 1))[0] == ("removed", "read_file call")

    trimmed = scene.json("replay", session, "--diff", 2, 9)
    first = trimmed["changes"][1]
    assert (first["change"], first["number"], first["before"].count("a says")) == ("changed", 3, 120)
    assert trimmed["cache"]["broke_at"] == "message 2 (read_file call)"
    assert trimmed["cache"]["cause"]["seq"] == scene.seqs(session, "context_rewritten")[0]
    assert "Trimmed" in scene.cli("replay", session, "--diff", 2, 9)
    assert not scene.json("replay", session, "--diff", 4, 4)["changes"]


def test_a_new_agent_changes_tools_and_system_prompt(scene):
    session = scene.reading("a")
    team = scene.team(instruction="Be brief.", toolsets=[*FILES, {"type": "think"}])
    changed = scene.apply(session, c.UpdateSession(change=e.SessionChanged(team=team)))
    scene.send(session, "Again.")
    found = scene.json("replay", session, "--diff", 2, 3)
    assert changes(found)[:2] == [("added", "think"), ("changed", "system prompt")]
    cause = found["cache"]["cause"]
    assert found["cache"]["broke_at"] == "the tools" and cause["type"] == "prompt_frozen"
    assert f"event {changed['seq']} " in cause["text"]
    assert "+ Be brief." in scene.cli("replay", session, "--diff", 2, 3)


def test_a_rewrite_that_was_undone_is_not_blamed(scene):
    session = scene.reading(*map(filler, "abcdefgh"))
    compact = c.Compact(force=True, use_model=False, budget=4000)
    for command in (compact, c.Undo(), compact):
        scene.apply(session, command)
    scene.send(session, "Again.")
    found = scene.json("replay", session, "--diff", 9, 10)
    assert found["cache"]["cause"]["seq"] == scene.seqs(session, "context_rewritten")[1]
    assert ("removed", "read_file result") in changes(found)


def test_a_summary_request_is_said_to_be_one(scene):
    session = scene.reading(*map(filler, "abcdefgh"), thinking=True)
    scene.apply(session, c.Compact(force=True, budget=5000))
    assert "Request 10 asks for a summary" in scene.cli("replay", session, "--diff", 9, 10)
