import shutil

import pytest

import segue as library
from segue.testing import ScriptedModel, assert_rerun, call
from tests.fake_model import FakeModel, use
from tests.files.confined import needs_sandbox
from tests.harness import KEY_NAME, agent_file

NO_KEY = {KEY_NAME: None}


@pytest.fixture
def recorded(segue, tmp_path):
    """A session with a sub-agent and a compaction. `write` makes its agent file again, with changes."""
    steps = [
        use("shell", cmd="pwd; cat words; ./tool; echo more >> words"),
        use("transfer_task", agent="helper", task="Look"),
        "Seen. " * 4000,
        "Done.",
        "Bye.",
    ]
    (tmp_path / "words").write_text("heron\n")
    (tmp_path / "AGENTS.md").write_text("Be brief.")
    (tmp_path / "tool").write_text('#!/bin/sh\necho "$FLAVOUR"\n')
    (tmp_path / "tool").chmod(0o755)
    with FakeModel(
        lambda request: steps.pop(0) if request.json.get("tools") or len(steps) > 1 else "Summary."
    ) as model:

        def write(helper=None, **root):
            keys = {"toolsets": [{"type": "shell"}], "add_date": True, "add_environment_info": True}
            keys |= {"sub_agents": ["helper"], "add_prompt_files": ["AGENTS.md"]}
            return agent_file(tmp_path, model, agents={"helper": helper or {}}, **keys | root)

        session = segue.json("run", write(), "Go", "--yolo")["session"]
        segue("compact", session, "--force", "--budget", 1500)
        segue("send", session, "Thanks")
    return session, write


def test_an_unchanged_agent_is_the_same_from_a_bundle_elsewhere_too(
    segue, recorded, tmp_path, tmp_path_factory
):
    session, write = recorded
    found = segue.json("rerun", session, env=NO_KEY)
    assert found["same"] and found["requests"] >= 6 and found["first_difference"] is None
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    segue("export", session, "--format", "bundle", "-o", elsewhere / "run.bundle")
    segue.cwd = elsewhere
    assert (
        segue.json("rerun", "run.bundle", "--agent-file", write(), env=NO_KEY)["requests"]
        == found["requests"]
    )
    assert "+system" in segue("rerun", "run.bundle", "--agent-file", write(instruction="New."), code=1).stdout
    assert (tmp_path / "words").read_text() == "heron\nmore\n"


def test_each_kind_of_change_is_found_at_its_request(segue, recorded, tmp_path):
    session, write = recorded
    for changes, number, own, words in [
        ({"instruction": "Be rude."}, 1, True, "Be rude."),
        ({"toolsets": [{"type": "shell"}, {"type": "think"}]}, 1, True, "+tools[think]"),
        ({"helper": {"instruction": "Look harder."}}, 1, False, "Look harder."),
        ({"top": {"permissions": {"deny": ["shell:cmd=cat*"]}}}, 2, True, "denies this call"),
        ({"permissions": {"deny": ["shell"]}}, 2, True, "denies this call"),
        ({"instruction": "You are root. Since 2019-06-30."}, 1, True, "2019-06-30"),
        ({"max_iterations": 2}, 3, True, "max_iterations"),
        ({"window": 6000}, 3, True, "compacted first"),
    ]:
        write(**changes)
        found = segue.json("rerun", session, code=1, env=NO_KEY)
        assert (found["first_difference"], found["session"] == session) == (number, own), found
        assert words in found["diff"] and not found["same"]
    write()
    (tmp_path / "AGENTS.md").write_text("Be long.")
    assert "Be long." in segue("rerun", session, code=1).stdout


def test_live_tools_are_refused_where_nothing_confines_them(segue, recorded, tmp_path):
    (tmp_path / "bin").mkdir(), (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    done = segue("rerun", recorded[0], "--live-tools", env={"PATH": str(tmp_path / "bin")}, code=2)
    assert "The sandbox cannot start" in done.stderr


@needs_sandbox
def test_live_tools_run_in_a_copy_of_the_files_as_they_were(segue, recorded, tmp_path):
    session, _ = recorded
    segue("rerun", session, "--live-tools")
    found = segue.json("rerun", session, "--live-tools", env={"FLAVOUR": "mint"}, code=1)
    assert found["first_difference"] == 2 and "+mint" in found["diff"]
    assert (tmp_path / "words").read_text() == "heron\nmore\n"


def test_a_python_agent_is_checked_with_one_call(client, tmp_path):
    def agent(factor, instruction="Scale."):
        async def scale(n: int) -> int:
            """Scale a number."""
            ran.append(n)
            return n * factor

        model = ScriptedModel([call("scale", n=2), "Four."])
        return library.Agent("sums", model=model, instruction=instruction, tools=[scale])

    ran, bundle = [], tmp_path / "recorded.bundle"
    client.export(client.run(agent(2), "Go").session, bundle)
    assert_rerun(agent(3), bundle)
    assert ran == [2]
    assert_rerun(agent(2), bundle, live_tools=True)
    with pytest.raises(AssertionError, match=r"(?s)Request 2 .*-4\n\+6"):
        assert_rerun(agent(3), bundle, live_tools=True)
    with pytest.raises(AssertionError, match=r"(?s)Request 1 .*Shrink"):
        assert_rerun(agent(2, "Shrink."), str(bundle))


def test_a_program_can_see_and_take_back_changes(client, tmp_path):
    model = ScriptedModel([call("shell", cmd="echo hi > made"), "Made."])
    session = client.run(
        library.Agent("a", model=model, toolsets=[{"type": "shell"}]), "Go", yolo=True
    ).session
    assert b"+hi" in client.diff(session).patch
    client.rewind(session)
    assert not (tmp_path / "made").exists()


def test_a_parents_new_rule_and_a_raised_limit_are_differences(client):
    def team(**keys):
        model = ScriptedModel(
            [call("transfer_task", agent="helper", task="Go"), call("shell", cmd="true"), "Ran."]
        )
        helper = library.Agent("helper", model=model, toolsets=[{"type": "shell"}])
        return library.Agent("top", model=model, sub_agents=[helper], **{"max_iterations": 1} | keys)

    session = client.run(team(), "Go", yolo=True).session
    assert client.rerun(session, agent=team()).same
    assert "denies" in client.rerun(session, agent=team(permissions={"deny": ["shell"]})).diff
    assert "max_iterations: 50" in client.rerun(session, agent=team(max_iterations=50)).diff
