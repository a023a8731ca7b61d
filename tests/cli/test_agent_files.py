from tests.fake_model import FakeModel
from tests.harness import KEY, KEY_NAME, agent_file


def test_an_env_file_supplies_the_key_which_is_not_stored(segue, tmp_path):
    (tmp_path / "vars").write_text(f"{KEY_NAME}={KEY}\nPLACE=the attic\n")
    with FakeModel(["One.", "Two."], key=KEY) as model:
        file, bare = agent_file(tmp_path, model, instruction="Work in ${env.PLACE}."), {KEY_NAME: None}
        session = segue.json("run", file, "Hi.", "--env-file", "vars", env=bare)["session"]
        segue("send", session, "More.", "--env-file", "vars", env=bare)
    assert [request.status for request in model.requests] == [200, 200]
    assert "the attic" in model.requests[0].system
    assert not any(KEY.encode() in path.read_bytes() for path in segue.home.glob("segue.db*"))
    assert "gone cannot be read" in segue("run", file, "Hi.", "--env-file", "gone", code=2).stderr


def test_a_missing_prompt_file_is_named_by_check_and_by_the_run(segue, tmp_path):
    (tmp_path / "RULES.md").touch()
    with FakeModel(["One."]) as model:
        file = agent_file(tmp_path, model, add_prompt_files=["RULSE.md"])
        for command in (["check", file], ["run", file, "Hi."]):
            assert "Did you mean RULES.md?" in segue(*command).stderr


def test_a_command_passes_the_conversation_to_its_agent(segue, tmp_path):
    planner = {"commands": {"back": {"agent": "root"}}}
    with FakeModel(["Planned.", "Built."]) as model:
        file = agent_file(
            tmp_path, model, commands={"plan": {"agent": "planner"}}, agents={"planner": planner}
        )
        session = segue.json("run", file, "/plan a shed")["session"]
        assert "root takes the next message" in segue("send", session, "/back").stderr
        assert segue("send", session, "Build it.").stdout == "Built.\n"
    said = [(request.system, request.last_text) for request in model.requests]
    assert said == [("You are planner.", "a shed"), ("You are root.", "Build it.")]
