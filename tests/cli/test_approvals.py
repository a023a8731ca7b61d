import threading

import pytest

from tests import servers
from tests.fake_model import FakeModel, use
from tests.harness import COMMAND, agent_file
from tests.terminal import Terminal

SHELL = [{"type": "shell"}]


@pytest.mark.long
def test_what_is_typed_ahead_or_doubled_answers_nothing_and_stays_as_a_draft(segue, tmp_path):
    asked, typed = threading.Event(), threading.Event()
    calls = [use("shell", cmd="touch first"), use("shell", cmd="touch second\u200b")]

    def script(request):
        asked.set()
        typed.wait(60)
        return "Over to you." if request.results else calls

    with (
        FakeModel(script) as model,
        Terminal(segue, "run", agent_file(tmp_path, model, toolsets=SHELL)) as terminal,
    ):
        terminal.send("Go.")
        terminal.until(asked.is_set)
        terminal.type("y")
        terminal.see("> y")
        typed.set()
        for shown, times, keys in [
            ("cmd: touch first", 1, "\nes?"),
            ("Allow?", 1, "maybe\n"),
            ("Allow?", 2, "y\ny\n"),
            ("cmd: touch second⟨U+200B⟩", 1, "y\n"),
            ("Allow?", 3, "n too odd\n"),
            ("Over to you.", 1, ""),
            ("> yes? maybe", 1, "\x15/exit\r"),
        ]:
            terminal.see(shown, times)
            assert (shown, times) != ("Allow?", 2) or not (tmp_path / "first").exists()
            terminal.type(keys)
        assert terminal.exit_code() == 0
    assert [path.name for path in tmp_path.glob("[fs]*")] == ["first"] and terminal.raw.count(b"\a") == 2
    assert len(model.requests) == 2 and "too odd" in model.requests[1].results[1].text


def test_a_chat_asks_what_waits_and_always_can_be_listed_and_revoked(segue, tmp_path):
    touch = use("shell", cmd="touch made")
    with FakeModel([touch, touch, "Twice.", touch, "Left."]) as model:
        session = segue.json("run", agent_file(tmp_path, model, toolsets=SHELL), "Go.", code=3)["session"]
        assert 'Always would allow, in this session: shell cmd="touch made"' in segue("approvals").stdout
        with Terminal(segue, "chat", session) as terminal:
            terminal.see("Allow?")
            terminal.type("a\n")
            terminal.see("Twice.")
            terminal.send("/exit")
            assert terminal.exit_code() == 0
        [rule] = segue.json("rules", session)
        assert segue.json("revoke", rule["id"]) == [rule] and segue.json("rules", session) == []
        assert "segue rules" in segue("revoke", rule["id"], code=2).stderr
        segue("send", session, "Again.", code=3)
        segue("deny", session, "--reason", "Enough.")
    assert "shell denied" in segue("show", session).stdout
    answers = [line for line in segue("log", session).stdout.splitlines() if "approval_answered" in line]
    assert "via=chat" in answers[0] and "terminal=/dev/" in answers[0] and "via=command" in answers[1]


@pytest.mark.parametrize("how", ["{} approve {}", "exec env -u SEGUE_TOOL_OF {} yolo {} on"])
def test_a_tool_cannot_give_leave(segue, tmp_path, how):
    with FakeModel([use("shell", cmd="touch made")]) as model:
        waiting = segue.json("run", agent_file(tmp_path, model, toolsets=SHELL), "Go.", code=3)["session"]
    # A tool is not given PostgreSQL's URL. One that finds it must still be refused.
    (tmp_path / "found").write_text(
        "".join(f"export {k}={v}" for k, v in servers.variables(segue.home).items())
    )
    with FakeModel([use("shell", cmd=f". ./found; {how.format(COMMAND, waiting)}"), "Refused."]) as model:
        segue("run", agent_file(tmp_path, model, toolsets=SHELL), "Go.", "--yolo")
    assert "cannot grant permissions" in model.requests[1].results[0].text
    assert "approval_answered" not in segue.events(waiting) and not segue.json("show", waiting)["yolo"]
    segue("interrupt", waiting)


def test_yolo_is_shown_and_can_be_switched_off(segue, tmp_path):
    touch = use("shell", cmd="true")
    with FakeModel(["Hello.", touch, "Ran.", touch, "Ran."]) as model:
        session = segue.json("run", agent_file(tmp_path, model, toolsets=SHELL), "Go.", "--yolo")["session"]
        assert "[yolo]" in segue("ls", "--limit", 1).stdout
        segue("yolo", session, "off")
        assert "[yolo]" not in segue("ls", "--limit", 1).stdout
        segue("send", session, "Once.", "--yolo")
        segue("send", session, "Again.", code=3)
        assert segue.json("approve", session, "--always")["reply"] == "Ran."
    assert [each["rule"] for each in segue.json("rules", session)] == ['shell cmd="true"']


@pytest.mark.parametrize("command", [["chat"], ["send", "Well?"]])
def test_a_message_that_comes_while_the_prompt_is_open_is_shown_before_the_call_runs(
    segue, tmp_path, command
):
    with FakeModel([use("shell", cmd="touch made"), "Left."]) as model:
        session = segue.json("run", agent_file(tmp_path, model, toolsets=SHELL), "Go.", code=3)["session"]
        with Terminal(segue, command[0], session, *command[1:]) as terminal:
            terminal.see("Allow?")
            segue("send", session, "Stop, make nothing", "--detach")
            assert "│ Stop, make nothing" in segue("approvals").stdout
            terminal.type("y\n")
            terminal.see("│ Stop, make nothing")
            terminal.see("Allow?", 2)
            terminal.type("n\n")
            terminal.see("Left.")
    assert not (tmp_path / "made").exists()


def test_a_command_is_approved_with_other_arguments(segue, tmp_path):
    with FakeModel([use("shell", cmd="touch made"), "Done."]) as model:
        session = segue.json("run", agent_file(tmp_path, model, toolsets=SHELL), "Go.", code=3)["session"]
        for wrong in (["--arguments", "{"], ["--arguments", '{"cmd": "ls"}', "--always"], ["--answer", "ls"]):
            segue("approve", session, *wrong, code=2)
        segue("approve", session, "--arguments", '{"cmd": "touch mine"}')
    assert [path.name for path in tmp_path.glob("m*e")] == ["mine"]
    assert "touch mine" in model.requests[1].results[0].text
