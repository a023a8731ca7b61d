import json
import signal
import threading

import pytest

from tests.fake_model import FakeModel, error, say, use
from tests.harness import KEY, KEY_NAME, agent_file, disposed, eventually

FILES, SHELL = [{"type": "filesystem"}], [{"type": "shell"}]


@pytest.mark.ray
def test_a_run_streams_its_work_and_replays_byte_for_byte(segue, tmp_path):
    (tmp_path / "notes.txt").write_text("the gate code is 4471")
    with FakeModel(
        [say("Looking.") + use("read_file", path="notes.txt"), "It is 4471."], thinking=True
    ) as model:
        done = segue(
            "run", agent_file(tmp_path, model, toolsets=FILES), "What is the code?", "--title", "gate"
        )
    assert done.stdout == "Looking.\nIt is 4471.\n"
    assert "read_file path=notes.txt" in done.stderr
    assert "4471" in model.requests[1].results[0].text and not model.refused
    for number, request in enumerate(model.requests, 1):
        assert segue("replay", "gate", "--request", number, text=False).stdout == request.body
    shown = segue.json("show", "gate")
    assert [shown[key] for key in ("prompts", "replies", "tool_calls", "tool_results", "requests")] == [
        1,
        2,
        1,
        1,
        2,
    ]
    events = [json.loads(line) for line in segue("log", "gate", "--json").stdout.splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


def test_a_message_goes_on_from_another_shell(segue, tmp_path):
    with FakeModel(["One.", "Two."]) as model:
        first = segue.json("run", agent_file(tmp_path, model), "-", input="\ufeffCount.\r\n")
        second = segue.json("send", first["session"][:8], "Again.")
    assert (first["reply"], second["reply"], second["status"]) == ("One.", "Two.", "idle")
    assert model.requests[0].last_text == "Count."
    assert segue("wait", first["session"]).stdout == "Two.\n"


def test_a_missing_key_is_named_and_the_session_resumes_once_it_is_set(segue, tmp_path):
    with FakeModel(["Here."]) as model:
        done = segue("run", agent_file(tmp_path, model), "Hello", "--json", env={KEY_NAME: None}, code=3)
        assert KEY_NAME in done.stderr and not model.requests
        assert segue.json("wait", json.loads(done.stdout)["session"])["reply"] == "Here."


def test_tools_get_the_callers_environment_without_keys(segue, tmp_path):
    (tmp_path / ".env").write_text(f"{KEY_NAME}={KEY}\n")
    with FakeModel([use("shell", cmd=f"echo $FLAVOUR [${KEY_NAME}]; pwd; cat .env"), "Done."]) as model:
        segue("run", agent_file(tmp_path, model, toolsets=SHELL), "Go", "--yolo", env={"FLAVOUR": "plum"})
    result = model.requests[1].results[0].text
    assert "plum []" in result and str(tmp_path) in result and KEY not in result


def test_an_unattended_call_waits_in_the_inbox(segue, tmp_path):
    script = [use("shell", cmd="touch yes"), use("shell", cmd="touch no"), "Done."]
    with FakeModel(script) as model:
        session = segue.json("run", agent_file(tmp_path, model, toolsets=SHELL), "Go", code=3)["session"]
        [waiting] = [each for each in segue.json("approvals") if each["session"] == session]
        assert not (tmp_path / "yes").exists()
        assert segue.json("approve", waiting["id"])["status"] == "waiting"
        segue("approve", waiting["id"], code=2)
        assert segue.json("deny", session, "--reason", "Not that.")["reply"] == "Done."
    assert (tmp_path / "yes").exists() and not (tmp_path / "no").exists()
    assert "Not that." in model.requests[2].results[-1].text


@pytest.mark.long
@pytest.mark.ray
def test_ctrl_c_interrupts_the_turn_and_leaves_a_valid_session(segue, tmp_path):
    with FakeModel([use("shell", cmd="touch begun; sleep 600"), "Stopped."]) as model:
        file = agent_file(tmp_path, model, toolsets=SHELL)
        with disposed(signal.SIG_DFL, signal.SIGINT):  # Tests that run in the background ignore it.
            running = segue.start("run", file, "Go", "--yolo", "--title", "ctrl-c")
        eventually((tmp_path / "begun").exists)
        running.send_signal(signal.SIGINT)
        assert "Interrupted" in running.communicate()[1] and running.returncode == 130
        assert segue.json("send", "ctrl-c", "What happened?")["reply"] == "Stopped."
    assert not model.refused


@pytest.mark.ray
def test_closing_the_terminal_stops_nothing(segue, tmp_path):
    gate = threading.Event()
    with FakeModel(lambda _: gate.wait(60) and say("Still here.")) as model:
        running = segue.start("run", agent_file(tmp_path, model), "Go", "--title", "hung up")
        eventually(lambda: any(each["title"] == "hung up" for each in segue.json("ls")))
        running.send_signal(signal.SIGHUP)
        running.communicate()
        gate.set()
        assert segue("attach", "hung up").stdout == "Still here.\n"


def test_retries_are_visible_and_bounded(segue, tmp_path):
    with FakeModel(lambda _: error(529)) as model:
        done = segue("run", agent_file(tmp_path, model, fallback={"retries": 1}), "Go", code=1)
    assert len(model.requests) == 2 and "Retrying in" in done.stderr


def test_model_text_cannot_drive_the_terminal(segue, tmp_path):
    with FakeModel(["\x1b]0;owned\x07[bold]hi\x9b2J"]) as model:
        done = segue("run", agent_file(tmp_path, model), "Go\x1b[2J", "--title", "escapes\x1b[2J")
    printed = done.stdout + segue("show", "escapes\x1b[2J").stdout + segue("ls").stdout
    assert "[bold]hi" in done.stdout and not {"\x1b", "\x07", "\x9b"} & set(printed)


def test_bad_input_gets_one_clear_line(segue, tmp_path):
    with FakeModel([]) as model:
        file = agent_file(tmp_path, model)
        assert "blank" in segue("run", file, " ", code=2).stderr
        assert "terminal" in segue("run", file, code=2).stderr
        assert "root" in segue("run", file, "Go", "--agent", "nobody", code=2).stderr
    assert "segue" in segue("show", "no such session", code=2).stderr


def test_a_message_for_an_unknown_agent_is_not_delivered(segue, tmp_path):
    with FakeModel(["Hello."]) as model:
        session = segue.json("run", agent_file(tmp_path, model), "Hi.")["session"]
        for text in ("Go on.", "/go on"):
            assert "root" in segue("send", session, text, "--agent", "nobody", code=2).stderr
    assert len(model.requests) == 1


def test_a_sub_agents_request_is_answered_by_its_parents_id(segue, tmp_path):
    script = [
        use("transfer_task", agent="helper", task="Go."),
        use("shell", cmd="touch made"),
        "Made.",
        "Done.",
    ]
    with FakeModel(script) as model:
        helper = {"toolsets": [{"type": "shell"}]}
        file = agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": helper})
        parent = segue.json("run", file, "Delegate.", code=3)["session"]
        assert segue.json("approve", parent)["reply"] == "Done."
    assert (tmp_path / "made").exists()
