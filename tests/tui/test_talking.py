import threading

import pytest

from orchestrator.verbs.run import inputs
from orchestrator.verbs.workspace import tabs
from tests.fake_model import FakeModel, say, use
from tests.harness import KEY_NAME, Segue, agent_file, eventually
from tests.tui.driver import Window, alone, start

SHELL = [{"type": "shell"}]


@pytest.mark.long
def test_a_session_is_started_and_its_reply_streams_with_tool_calls_folded(segue, tmp_path):
    (tmp_path / "notes.txt").write_text("the gate code is 4471")
    long = "The **code** is there. " + "More words follow. " * 30 + "The end."
    with (
        FakeModel([use("read_file", path="notes.txt"), say(long).slowly(0.02)]) as model,
        Window(segue) as ui,
    ):
        file = agent_file(tmp_path, model, toolsets=[{"type": "filesystem"}])
        ui.press("ctrl+n")
        ui.see("Agent file")
        ui.enter(str(tmp_path / "missing.yaml"))
        ui.see("No such file")
        ui.press("ctrl+u")
        ui.type(str(file))
        ui.press("tab", "tab")
        ui.enter(str(tmp_path))
        ui.see("Say what you want done.")
        ui.enter("What is the code?")
        assert "4471" not in ui.see("The code is there.", "The end.", "✓ read_file path=notes.txt")
        ui.click("read_file")
        ui.see("the gate code is 4471")
        ui.until(lambda: "What is the code?" in ui.order())
        assert ui.text().count("The code is there.") == 1


@pytest.mark.long
def test_text_shows_before_its_reply_is_stored_and_escape_interrupts(segue, tmp_path):
    with FakeModel([say("Streaming words. " * 400).slowly(0.5), "Next."]) as model:
        session = start(segue, agent_file(tmp_path, model))
        with Window(segue, session) as ui:
            ui.enter("Go")
            ui.see("Stream", "Esc interrupts")
            assert "reply_received" not in segue.events(session)
            ui.enter("Then this")
            ui.see("Queued: Then this")
            ui.press("escape")
            ui.until(lambda: "turn_ended" in segue.events(session))
            ui.lose("Stream")


@pytest.mark.long
def test_calls_and_questions_of_a_sub_agent_are_answered_from_its_parent(segue, tmp_path):
    script = [
        use("transfer_task", agent="helper", task="Touch files."),
        use("shell", cmd="touch yes"),
        use("shell", cmd="touch no"),
        use("user_prompt", message="Which colour?"),
        "The helper is done.",
        "All done.",
    ]
    helper = {"toolsets": [*SHELL, {"type": "user_prompt"}]}
    with FakeModel(script) as model:
        session = start(
            segue, agent_file(tmp_path, model, sub_agents=["helper"], agents={"helper": helper}), "Go"
        )
        with Window(segue, session) as ui:
            ui.see("helper wants to run shell", "cmd: touch yes")
            ui.press("y")
            assert not (tmp_path / "yes").exists()
            ui.press("backspace")
            ui.see("Allow ^Y")
            ui.press("ctrl+y")
            ui.see("cmd: touch no")
            ui.click("Why not")
            ui.enter("Not that one.")
            ui.see("helper asks", "Which colour?", "Your answer")
            ui.enter("Plum")
            ui.see("All done.", "with agents")
            ui.click("○ helper")
            ui.see("Task from the parent agent", "The helper is done.")
    assert (tmp_path / "yes").exists() and not (tmp_path / "no").exists()
    assert "Not that one." in model.requests[3].results[-1].text
    assert "Plum" in model.requests[4].results[-1].text


@pytest.mark.long
def test_model_text_is_never_markup_an_escape_or_an_opened_link(segue, tmp_path, monkeypatch):
    nasty = "[bold red]x[/] [@click=app.quit]y[/] [/nothing] \x1b]0;title\x07"
    reply = f"{nasty} <b>tag</b> &#x202e;back [the docs](https://example.invalid/real)"
    with FakeModel([say(reply) + use("shell", cmd=nasty)]) as model:
        session = alone(segue, start(segue, agent_file(tmp_path, model, toolsets=SHELL), nasty))
        with Window(segue, session, (200, 40)) as ui:
            opened = []
            monkeypatch.setattr(ui.app, "open_url", lambda *address, **_: opened.append(address))
            shown = ui.see("<b>tag</b>", "wants to run")
            assert shown.count("[bold red]x[/] [@click=app.quit]y[/] [/nothing] ␛]0;title␇") == 3
            assert "cmd: [bold red]x[/] [@click=app.quit]y[/] [/nothing] ⟨U+001B⟩]0;title⟨U+0007⟩" in shown
            assert "\x1b" not in shown and "\u202e" not in shown
            for key in ("ctrl+g", "ctrl+o", "f2", "f4", "f5", "f6", "alt+m"):
                ui.press(key)
                ui.until(lambda: ui.app.screen is not ui.workspace)
                assert "\x1b" not in ui.see("[bold red]x[/]")
                ui.press("escape")
            ui.click("the docs")
            ui.see("https://example.invalid/real", "Copy the address")
            assert not opened


def test_two_windows_agree_and_quitting_stops_no_agent(segue, tmp_path):
    go = threading.Event()
    with FakeModel([lambda request: go.wait(60) and "Finished later."]) as model:
        session = alone(segue, start(segue, agent_file(tmp_path, model)))
        with Window(segue, session) as second:
            with Window(segue, session) as first:
                first.enter("Work slowly")
                first.do(lambda: first.app.run_action("quit"))
                first.until(lambda: first.app.return_code == 0)
            second.see("Work slowly", "Esc interrupts")
            go.set()
            second.see("Finished later.")
            eventually(lambda: not segue.call(tabs.ListTabs())[0].unread)


def test_a_session_that_lacked_its_key_is_resumed(segue, tmp_path):
    keyless = Segue(segue.home.parent, tmp_path)
    del keyless.env[KEY_NAME]
    with FakeModel(["Here."]) as model:
        session = start(keyless, agent_file(tmp_path, model), "Hello")
        with Window(segue, session) as ui:
            ui.see(KEY_NAME, "/resume")
            ui.enter("/resume")
            ui.see("Here.")


def test_each_tab_keeps_its_draft_and_a_refused_message_is_given_back(segue, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_TEXT", 10)
    with FakeModel() as model:
        file = agent_file(tmp_path, model)
        first = alone(segue, start(segue, file, title="one"))
        start(segue, file, title="two")
    with Window(segue, first) as ui:
        ui.enter("far too many words")
        ui.see("The text is over", "far too many words")
        ui.press("f8")
        ui.lose("far too many words")
        ui.press("f7")
        ui.see("far too many words")


def test_a_prompt_shows_a_message_that_is_queued_behind_it(segue, tmp_path):
    with FakeModel([use("shell", cmd="touch made"), "Made."]) as model:
        session = start(segue, agent_file(tmp_path, model, toolsets=SHELL), "Go")
        with Window(segue, session, (100, 30)) as ui:
            ui.see("cmd: touch made")
            segue("send", session, "Be quick", "--detach")
            ui.see("The agent has not read this message yet", "│ Be quick", "Allow ^Y")
            ui.press("ctrl+y")
            ui.see("Made.")


def test_a_doubled_key_never_answers_the_next_call_and_always_adds_its_rule(segue, tmp_path):
    first, second = use("shell", cmd="touch first"), use("shell", cmd="touch second")
    with FakeModel([first, first, second, "Stopped."]) as model:
        session = start(segue, agent_file(tmp_path, model, toolsets=SHELL), "Go")
        with Window(segue, session, (80, 24)) as ui:
            approval, show = ui.workspace.approval, ui.workspace.approval.show

            def press_again_as_it_appears(requests):
                before = approval.request
                show(requests)
                if approval.request not in (None, before):
                    approval.answer(True)

            ui.see("cmd: touch first", "Always would allow", "Always ^L")
            approval.show = press_again_as_it_appears
            ui.type("and then")
            ui.press("ctrl+l")
            ui.see("cmd: touch second", "Deny ^R")
            ui.press("ctrl+r")
            ui.see("Stopped.", "⊘ denied", "and then")
    assert (tmp_path / "first").exists() and not (tmp_path / "second").exists()


def test_a_shell_command_shows_its_output_and_clear_opens_a_new_tab(segue, tmp_path):
    with FakeModel(["Seen.", "Afresh."]) as model:
        session = start(segue, agent_file(tmp_path, model))
        with Window(segue, session) as ui:
            ui.enter("!echo $((6 * 7)) herons; sleep 600")
            ui.see("42 herons")
            ui.press("escape")
            ui.until(lambda: "message_added" in segue.events(session))
            ui.enter("Look")
            ui.see("Seen.")
            ui.until(lambda: "turn_ended" in segue.events(session))
            ui.enter("/clear")
            ui.until(lambda: ui.workspace.session != session)
            ui.enter("Again")
            ui.see("Afresh.")
    assert [b"42 herons" in request.body for request in model.requests] == [True, False]
