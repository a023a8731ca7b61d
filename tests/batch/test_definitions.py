"""What a batch does when it is run again with a changed agent."""

import pytest

from orchestrator.batch.definition import differences
from orchestrator.client.agents import team_of
from orchestrator.session.events import Setup
from segue import Agent, Model, tool
from tests.batch.scene import SHARED, statuses, write_tasks
from tests.fake_model import FakeModel, say
from tests.harness import agent_file, eventually


def replies(result):
    return [task["reply"] for task in result["tasks"]]


def by_instruction(request):
    reply = say("two" if "Be second." in request.text else "one")
    return reply.after(60 if request.last_text == "Hang." and "Be first." in request.text else 0)


def test_a_changed_agent_is_refused_until_what_is_done_is_kept_or_redone(segue, tmp_path):
    with FakeModel(by_instruction) as model:

        def batch(instruction, tasks):
            file = agent_file(tmp_path, model, instruction=instruction)
            return "batch", file, write_tasks(tmp_path, tasks), *SHARED

        assert replies(segue.json(*batch("Be first.", 2))) == ["one", "one"]
        command = batch("Be second.", 3)
        said = segue(*command, code=2).stderr
        assert "2 of this batch's tasks" in said and "instruction" in said and "--keep-done" in said
        assert "not both" in segue(*command, "--keep-done", "--redo", code=2).stderr
        assert model.count == 2

        assert replies(segue.json(*command, "--keep-done")) == ["one", "one", "two"]
        remembered = segue.json(*command)
        assert replies(remembered) == ["one", "one", "two"] and "Kept from" in remembered["warnings"][0]
        assert "1 of this batch's tasks" in segue(*batch("Be first.", 3), code=2).stderr

        for _ in range(2):
            redone = segue.json(*batch("Be second.", 3), "--redo")
            assert (replies(redone), redone["warnings"], model.count) == (["two"] * 3, [], 5)


def test_redo_stops_what_the_old_agent_is_still_running(segue, tmp_path):
    tasks = write_tasks(tmp_path, [{"id": "a", "prompt": "Hang."}])
    with FakeModel(by_instruction) as model:
        first = segue.json("batch", agent_file(tmp_path, model, instruction="Be first."), tasks, "-d")
        eventually(lambda: model.count)
        command = ("batch", agent_file(tmp_path, model, instruction="Be second."), tasks)
        segue(*command, code=2)
        assert replies(segue.json(*command, "--redo")) == ["two"]
        eventually(lambda: segue.json("show", first["tasks"][0]["session"])["status"] == "idle")
        assert statuses(segue.json(*command)) == {"a": "done"} and model.count == 2


def test_a_batch_resumes_at_another_address_and_retries_failures_with_a_fixed_agent(segue, tmp_path):
    lines = [{"id": "a", "prompt": "Go.", "check": "test -e fixed"}]
    with FakeModel(by_instruction) as old, FakeModel(by_instruction) as new:
        segue("batch", agent_file(tmp_path, old), write_tasks(tmp_path, lines), code=1)
        (tmp_path / "fixed").touch()
        command = ("batch", agent_file(tmp_path, old, instruction="Be second."), tmp_path / "tasks.jsonl")
        segue(*command, code=2)
        assert replies(segue.json(*command, "--retry-failed")) == ["two"]
        agent_file(tmp_path, new, instruction="Be second.", max_iterations=5)
        write_tasks(tmp_path, [*lines, {"id": "b", "prompt": "Go."}])
        assert replies(segue.json(*command)) == ["two", "two"] and new.count == 1


def refund(cents: int):
    """Refund."""


def rewritten(cents: int):
    """Refund."""
    return "Another body."


def in_dollars(dollars: float):
    """Refund."""


def model(**keys):
    return Model(**{"provider": "anthropic", "model": "claude-haiku-4-5"} | keys)


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"model": model(base_url="http://127.0.0.1:1", token_key="OTHER", max_tokens=99)}, []),
        ({"permissions": {"allow": ["refund"]}, "budget": {"max_tokens": 5}, "description": "New."}, []),
        ({"tools": [tool(rewritten, name="refund", approval=True, repeatable=True)]}, []),
        ({"tools": [tool(in_dollars, name="refund")]}, ["tools"]),
        ({"toolsets": [{"type": "think"}], "model": model(temperature=0.5)}, ["model", "tools"]),
        ({"model": model(model="claude-sonnet-5-5")}, ["model"]),
        ({"sub_agents": [Agent("helper", model=model(), instruction="New.")]}, ["instruction"]),
        ({"sub_agents": []}, ["team"]),
    ],
)
def test_only_what_the_model_is_and_is_shown_makes_another_definition(local, change, parts):
    keys = {"model": model(), "tools": [refund], "sub_agents": [Agent("helper", model=model())]}
    teams = (team_of(Agent("a", **each), local) for each in (keys, keys | change))
    assert differences(*(Setup(title="", cwd="/", agent="a", team=team) for team in teams)) == parts
