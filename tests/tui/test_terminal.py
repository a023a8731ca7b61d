import pytest

from tests.cli.test_chat import BUGGY, FIX, SLOW_TESTS, TOOLS
from tests.fake_model import FakeModel
from tests.harness import agent_file
from tests.terminal import ENTER, Terminal
from tests.tui.driver import start

ESCAPE, ALLOW, FIND, QUIT = "\x1b", "\x19", "\x06", "\x11"


@pytest.mark.long
@pytest.mark.parametrize("size", [(80, 24), pytest.param((200, 50), marks=pytest.mark.slow)])
def test_a_whole_bug_fix(own_segue, tmp_path, size):
    (code := tmp_path / "calc.py").write_text(BUGGY)
    (tmp_path / "failure.log").write_text("".join(f"line {n}: expected 5, got -1\n" for n in range(1500)))
    steps = [FIX, SLOW_TESTS]

    def script(request):
        return steps.pop(0) if steps else "Thinking again." if request.json.get("tools") else "A summary."

    def allow(done):
        terminal.see("Allow ^Y"), terminal.type(ALLOW), terminal.until(done)

    def close(words):
        terminal.type(ESCAPE)
        terminal.until(lambda: words not in terminal.screen)

    with FakeModel(script) as model:
        session = start(own_segue, file := agent_file(tmp_path, model, toolsets=TOOLS))
        with Terminal(own_segue, "ui", session, size=size) as terminal:
            terminal.see("Say what you want done.")
            terminal.type("Mend what @failure.log shows" + ENTER)
            terminal.see("return a + b")
            terminal.picture("ui-1-approve")
            allow(lambda: "a + b" in code.read_text())
            terminal.see("sleep 600")
            allow(lambda: "│ collected 3 tests" in terminal.screen)
            terminal.picture("ui-2-running")
            close("Esc interrupts")
            terminal.type("/compcat" + ENTER)
            terminal.see("Did you mean /compact?")
            terminal.type("/diff" + ENTER)
            terminal.see("+++ b/calc.py")
            terminal.picture("ui-3-diff")
            close("+++ b/calc.py")
            terminal.type("/compact" + ENTER)
            terminal.see("Compacted")
            terminal.type(FIND)
            terminal.see("Text to find")
            terminal.type("LINE 1234")
            terminal.see("line 1235: expected")
            terminal.picture("ui-4-find")
            close("step through")
            terminal.type("/rewind" + ENTER)
            terminal.see("revert  calc.py")
            assert code.read_text() == BUGGY
            close("revert  calc.py")
            terminal.type("Half a thought")
            terminal.see("Half a thought")
            terminal.type(QUIT)
            assert terminal.exit_code() == 0
        start(own_segue, file, title="A newer tab")
        with Terminal(own_segue, "ui", size=size) as terminal:
            terminal.see("Half a thought")
            terminal.type(ENTER)
            terminal.see("Thinking again.")
            terminal.until(
                lambda: "Running" not in terminal.screen and "Esc interrupts" not in terminal.screen
            )
            terminal.picture("ui-5-resumed")
    assert own_segue.json("show", session)["items"][-1]["text"] == "Thinking again."
    assert "line 1499" in model.requests[0].last_text and not any(
        b"compcat" in it.body for it in model.requests
    )
