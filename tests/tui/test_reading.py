from orchestrator.verbs.read.pages import PAGE
from orchestrator.verbs.run import sessions
from tests.fake_model import FakeModel, say, use
from tests.harness import agent_file
from tests.tui.driver import Window, start


def test_the_end_is_followed_in_a_tall_window_and_after_paging_down_to_it(segue, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    reading = [use("read_file", path="a.txt")] * (PAGE // 2)
    script = [say("Words.\n\n" * 40) + reading[0], reading, reading, "Read."]
    script += ["More.\n\n" * 30 + f"End of {name}." for name in ("one", "two", "three")]
    with FakeModel(script) as model:
        session = start(segue, agent_file(tmp_path, model, toolsets=[{"type": "filesystem"}]), "Go")
        with Window(segue, session, (160, 50)) as ui:
            ui.see("Words.", "Read.")
            segue.call(sessions.Send(session=session, text="One"))
            ui.see("End of one.")
            ui.press("pagedown")
            segue.call(sessions.Send(session=session, text="Two"))
            ui.see("End of two.")
            ui.press("pageup")
            segue.call(sessions.Send(session=session, text="Three"))
            seq = ui.connection.archive.info(session).seq
            ui.until(lambda: ui.workspace.conversation.seq == seq)
            assert "End of three." not in ui.text()
            ui.press("ctrl+end")
            ui.see("End of three.")


def test_a_long_call_leaves_the_input_box_in_sight_and_says_how_much_is_not(segue, tmp_path):
    with FakeModel([use("shell", cmd="echo line\n" * 40 + "echo last")]) as model:
        session = start(segue, agent_file(tmp_path, model, toolsets=[{"type": "shell"}]), "Go")
    with Window(segue, session, (80, 24)) as ui:
        assert "│ echo last" not in ui.see("Allow ^Y", "Message, or /", "more lines: PgDn")
        ui.until(lambda: ui.press("pagedown") or "│ echo last" in ui.text())
        ui.until(lambda: "PgDn" not in ui.text() or ui.press("pagedown"))


def test_a_long_result_opens_at_its_start_and_pasting_still_reaches_the_input_box(segue, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"row {n}\n" for n in range(100)))
    with FakeModel([use("read_file", path="a.txt"), "Read.", "Again.\n\n" * 20 + "The end."]) as model:
        session = start(segue, agent_file(tmp_path, model, toolsets=[{"type": "filesystem"}]), "Go")
        with Window(segue, session, (80, 24)) as ui:
            ui.click("read_file")
            ui.see("▾ ✓ read_file", "row 0")
            ui.click("row 5")
            ui.see("▸ ✓ read_file", "Read.")
            ui.type("Pasted")
            assert ui.until(lambda: ui.workspace.composer.text) == "Pasted"
            segue.call(sessions.Send(session=session, text="More"))
            ui.see("The end.")


def test_slash_commands_are_those_of_chat_and_the_agent_file_overrides_them(segue, tmp_path):
    with FakeModel(["The heron is in the attic.", "Nothing."]) as model:
        session = start(segue, agent_file(tmp_path, model, commands={"cost": "Guess the cost."}), "Where?")
        with Window(segue, session) as ui:
            ui.enter("/cost")
            ui.see("Nothing.")
            assert model.requests[-1].last_text == "Guess the cost."
            ui.enter("/compact undo")
            ui.see("no compaction")
            ui.enter("/find HERON")
            ui.see("step through", "assistant The heron")


def test_a_reply_is_one_widget_and_its_wrapped_code_is_copied_whole(segue, tmp_path):
    code = "start = [" + "1234567, " * 12 + "]\n    finish"
    with FakeModel(["- a\n" * 30 + f"\n```python\n{code}\n```"]) as model:
        session = start(segue, agent_file(tmp_path, model), "Go")
    with Window(segue, session, (80, 24)) as ui:
        assert ui.see("finish").count("1234567") >= 11
        assert len(ui.workspace.conversation.query("*")) == 2
        ui.drag("start = [", "finish")
        ui.press("ctrl+c")
        assert ui.until(lambda: ui.app.clipboard) == code
