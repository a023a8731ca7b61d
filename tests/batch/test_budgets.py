import json
import os
import signal
import threading
from pathlib import Path

import pytest

from tests.batch.scene import SHARED, THINK, billed, statuses, write_tasks
from tests.fake_model import FakeModel, say, use
from tests.harness import KEY_NAME, agent_file, eventually, model_entry

LONG = "word " * 700
"""Nearly all of max_tokens, so that a call costs nearly what it reserves."""


def rounds(count):
    def script(request):
        asked = sum(len(message["content"]) > 0 for message in request.json["messages"]) // 2
        return use("think", thought=f"{asked} {LONG}") if asked < count else say("Done.")

    return script


def models(server, **changes):
    entry = model_entry(server) | changes
    return {"models": {"main": {key: value for key, value in entry.items() if value is not None}}}


@pytest.mark.long
@pytest.mark.ray
def test_spend_stays_under_the_cap_with_many_tasks_and_through_an_engine_kill(own_segue, tmp_path):
    killed, script, stalled = threading.Event(), rounds(2), []

    def stalling(request):
        if killed.is_set() or len(model.requests) <= 10:
            return script(request)
        stalled.append(request)
        return script(request).after(60)

    with FakeModel(stalling) as model:
        file = agent_file(tmp_path, model, toolsets=THINK)
        command = ("batch", file, write_tasks(tmp_path, 40), "--concurrency", 30, "--yolo", "--json", *SHARED)
        client = own_segue.start(*command, "--max-cost", 0.25)
        eventually(lambda: len(stalled) >= 10)
        os.kill(own_segue.connection().link.status().pid, signal.SIGKILL)
        killed.set()
        output, errors = client.communicate(timeout=180)
        first = json.loads(output)
        assert client.returncode == 3 and "higher --max-cost" in errors
        assert first["cost_usd"] < billed(model) <= first["counted_usd"] <= 0.25
        assert first["counted_usd"] > 0.23 and "waiting" in statuses(first).values()

        second = json.loads(own_segue(*command, "--max-cost", 1).stdout)
    assert set(statuses(second).values()) == {"done"} and not model.refused
    assert {task["tries"] for task in second["tasks"]} == {1}
    assert billed(model) <= second["counted_usd"] <= 1


def test_a_cap_covers_sub_agents_and_raising_it_resumes_the_tree(segue, tmp_path):
    helper = rounds(4)

    def script(request):
        if "You are helper" in request.system:
            return helper(request)
        return "All done." if request.results else use("transfer_task", agent="helper", task="Think.")

    with FakeModel(script) as model:
        file = agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": {"toolsets": THINK}})
        paused = segue.json("run", file, "Go.", "--max-cost", 0.02, "--yolo", code=3)
        assert paused["waiting_on"] != paused["session"] and 0.005 < billed(model) <= 0.02
        [use_so_far] = segue.json("budget", paused["session"])["budgets"]
        assert (use_so_far["max_cost"], use_so_far["cost_usd"]) == (0.02, pytest.approx(billed(model)))
        done = segue.json("budget", paused["waiting_on"], "--max-cost", 1)
    assert (done["session"], done["reply"], len(model.requests)) == (paused["session"], "All done.", 7)
    assert done["budgets"][0]["cost_usd"] == pytest.approx(billed(model))


def test_a_task_that_uses_up_its_own_budget_gives_its_place_to_the_next(segue, tmp_path):
    endless = rounds(6)
    with FakeModel(lambda request: endless(request) if "task 0" in request.text else "Done.") as model:
        top = {"budgets": {"leash": {"max_tokens": 9000}}, "budget": {"max_tokens": 900_000}}
        file = agent_file(tmp_path, model, toolsets=THINK, budgets=["leash"], top=top)
        command = ("batch", file, write_tasks(tmp_path, 3), "--concurrency", 1, "--yolo", *SHARED)
        first = segue.json(*command, code=3)
        assert list(statuses(first).values()) == ["waiting", "done", "done"]
        assert "budgets.leash" in first["tasks"][0]["reason"]
        segue("budget", "--max-tokens", 100_000, "--detach", first["tasks"][0]["session"])
        assert segue.json(*command)["cost_usd"] == pytest.approx(billed(model))


def test_a_cap_that_comes_later_counts_earlier_spending_and_holds_tasks_under_way(segue, tmp_path):
    with FakeModel(rounds(2)) as model:
        file = agent_file(tmp_path, model, toolsets=THINK)
        command = ("batch", file, write_tasks(tmp_path, 1), "--yolo", *SHARED)
        segue(*command)
        spent = billed(model)
        write_tasks(tmp_path, 2)
        segue(*command, env={KEY_NAME: None}, code=3)
        waiting = segue.json(*command, "--max-cost", spent + 0.001, code=3)["tasks"][1]
        assert billed(model) == spent and waiting["need"] == "budget"
        assert segue.json("budget", waiting["session"], "--max-cost", 1)["reply"] == "Done."


def test_a_modest_cap_shortens_the_default_reply_and_explains_an_explicit_one(segue, tmp_path):
    with FakeModel(lambda _: "Done.") as model:
        file = agent_file(tmp_path, model, top=models(model, max_tokens=None))
        assert "a reply may take 1,250 tokens" in segue("run", file, "Go.", "--max-cost", 0.05).stderr
        file = agent_file(tmp_path, model, top=models(model, max_tokens=20_000))
        refused = segue("run", file, "Go.", "--max-cost", 0.05, code=3).stderr
    assert [request.json["max_tokens"] for request in model.requests] == [1250]
    assert "too low for one call" in refused and "max_tokens (20,000)" in refused


def test_a_cost_cap_on_an_unpriced_model_is_refused_before_anything_starts(own_segue, tmp_path):
    with FakeModel([]) as model:
        top = models(model)
        top["models"]["free"] = models(model, cost=None, model="mine")["models"]["main"]
        keys = {"sub_agents": ["helper"], "agents": {"helper": {"model": "free"}}}
        file = agent_file(tmp_path, model, top=top, **keys)
        budgeted = agent_file(tmp_path, model, name="b.yaml", top=top | {"budget": {"max_cost": 1}}, **keys)
        for command in (("batch", file, write_tasks(tmp_path, 1), "--max-cost", 1), ("run", budgeted, "Go.")):
            assert "anthropic/mine has no known price" in own_segue(*command, code=2).stderr
    assert own_segue.connection().archive.open() is None


@pytest.mark.skipif("SEGUE_CORPUS" not in os.environ, reason="SEGUE_CORPUS names no folder.")
def test_docker_agents_budget_example_works_and_then_pauses(segue, tmp_path):
    text = Path(os.environ["SEGUE_CORPUS"], "agent-yaml/later/budget.yaml").read_text()
    with FakeModel(lambda _: use("shell", cmd=f"echo {len(model.requests)}")) as model:
        (tmp_path / "budget.yaml").write_text(text.replace("https://openrouter.ai/api", model.url))
        env = {"OPENROUTER_API_KEY": "dummy-key"}
        done = segue("run", "budget.yaml", "Count to 40.", "--yolo", env=env, code=3)
    assert "`budgets.shell-work` is reached" in done.stderr and len(model.requests) >= 3
    assert sum(request.usage.context + request.usage.output for request in model.requests) <= 8000
