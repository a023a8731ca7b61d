import json
import shlex

import pytest

from orchestrator.session import commands as c
from orchestrator.session import events as e
from tests.fake_model import error, use
from tests.runtime.world import user

SHELL = [{"type": "shell"}]


def run(command, **more):
    return [{"type": "command", "command": command, **more}]


def for_tools(command, **more):
    return [{"matcher": "*", "hooks": run(command, **more)}]


def says(**fields):
    return f"echo {shlex.quote(json.dumps({'hook_specific_output': fields}))}"


def heard(world):
    return [json.loads(line) for line in (world.cwd / "heard").read_text().splitlines()]


def test_the_hooks_of_a_turn_run_in_order(world):
    world.serve([use("transfer_task", agent="helper", task="Look."), "Seen.", "Done."])
    names = "user_prompt_submit turn_start before_llm_call after_llm_call turn_end stop subagent_stop"
    names += " on_agent_switch"
    world.run(
        sub_agents=["helper"],
        agents={"helper": {}},
        hooks={name: run("cat >>heard") for name in names.split()},
    )
    step = ["turn_start", "before_llm_call", "after_llm_call"]
    assert [each["hook_event_name"] for each in heard(world)] == [
        *("user_prompt_submit", *step, "on_agent_switch", "subagent_stop", "on_agent_switch", "turn_end"),
        *(*step, "turn_end", "stop"),
    ]
    assert [heard(world)[at]["stop_response"] for at in (5, -1)] == ["Seen.", "Done."]


def test_a_blocked_message_never_reaches_the_model_and_the_next_one_does(world):
    world.serve(["Fine."])
    session = world.run(
        "My pin is 4471.", hooks={"user_prompt_submit": run("! grep -q 4471 && echo Checked. || exit 2")}
    )
    assert "blocked" in world.state(session).ended.reason and not world.model.requests
    world.send(session, "Hello.")
    [request] = world.model.requests
    assert "4471" not in request.text and "Hello." in request.text and "Checked." in request.text


def test_a_message_to_a_busy_session_meets_the_steering_hook(world):
    world.serve([use("shell", cmd="true"), "Done."])
    session = world.begin(toolsets=SHELL, hooks={"user_steering_messages_submit": run("cat >>heard")})
    world.settle(until=lambda: world.events(session, e.ToolStarted))
    world.apply(session, c.Send(message=user("Also this.")))
    assert [each["steering_messages"] for each in heard(world)] == [["Also this."]]


def test_a_hook_can_stop_a_request_and_a_failure_is_reported(world):
    world.serve([use("shell", cmd="touch enough"), error(400)])
    hooks = {"before_llm_call": run("test ! -e enough || exit 2"), "on_error": run("cat >>heard")}
    session = world.run(toolsets=SHELL, hooks=hooks)
    assert world.state(session).status == "failed" and len(world.model.requests) == 1
    assert "A hook stopped" in heard(world)[0]["notification_message"]


def test_what_a_hook_says_before_each_request_is_added_only_when_it_changes(world):
    world.serve([use("shell", cmd="true"), use("shell", cmd="echo rain >sky"), "Done."])
    (world.cwd / "sky").write_text("sun")
    world.run(toolsets=SHELL, hooks={"turn_start": run('echo "$WHAT: $(cat sky)"', env={"WHAT": "Sky"})})
    assert [world.model.requests[-1].text.count(f"Sky: {each}") for each in ("sun", "rain")] == [1, 1]


@pytest.mark.parametrize(
    ("command", "status", "ran"),
    [
        (says(permission_decision="allow"), "idle", True),
        (says(permission_decision="deny"), "idle", False),
        ("true", "waiting", False),
    ],
)
def test_a_hook_can_answer_in_the_users_place(world, command, status, ran):
    world.serve([use("shell", cmd="touch made"), "Done."])
    session = world.run(
        toolsets=SHELL, setup={"yolo": False}, hooks={"permission_request": for_tools(command)}
    )
    assert (world.state(session).status, (world.cwd / "made").exists()) == (status, ran)


@pytest.mark.parametrize(
    ("command", "shown"), [(says(updated_tool_response="clean"), "clean"), ("exit 1", "withheld")]
)
def test_a_hook_rewrites_a_result_before_it_is_stored(world, command, shown):
    world.serve([use("shell", cmd="echo $((4470 + 1))"), "Done."])
    session = world.run(toolsets=SHELL, hooks={"tool_response_transform": for_tools(command)})
    [finished] = world.events(session, e.ToolFinished)
    assert shown in finished.result.text and "4471" not in finished.result.text


def test_built_in_hooks_work(world):
    world.serve(lambda _: use("shell", cmd="true"))
    (world.cwd / "notes.txt").touch()
    hooks = {
        "session_start": [
            {"type": "builtin", "command": name} for name in ("add_date", "add_directory_listing")
        ],
        "before_llm_call": [{"type": "builtin", "command": "max_iterations", "args": ["2"]}],
    }
    world.run(toolsets=SHELL, hooks=hooks)
    assert len(world.model.requests) == 2
    assert "Today is" in world.model.requests[0].system and "notes.txt" in world.model.requests[0].text
