import os
import pty
import select

from tests.fake_model import FakeModel, use
from tests.harness import agent_file


class Terminal:
    def __init__(self, segue, *arguments):
        self.screen, self.seen = "", 0
        self.ours, theirs = pty.openpty()
        self.process = segue.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def answer(self, prompt, text):
        while (at := self.screen.find(prompt, self.seen)) < 0:
            assert select.select([self.ours], [], [], 90)[0], self.screen
            self.screen += os.read(self.ours, 4096).decode(errors="replace")
        self.seen = at + len(prompt)
        os.write(self.ours, text.encode())


def test_with_no_prompt_on_a_terminal_it_is_a_chat(segue, tmp_path):
    with FakeModel([use("shell", cmd="touch made"), "Made it.", "Fine.", "Gladly."]) as model:
        keys = {
            "welcome_message": "Welcome aboard.",
            "commands": {"tidy": "Tidy up $1 now.", "help": "Explain."},
        }
        terminal = Terminal(segue, "run", agent_file(tmp_path, model, toolsets=[{"type": "shell"}], **keys))
        terminal.answer("> ", "Make a file.\n")
        terminal.answer("Allow?", "y\n")
        terminal.answer("Made it.", "")
        terminal.answer("> ", "/context\n")
        terminal.answer("tool definitions", "")
        terminal.answer("> ", "/tidy attic\n")
        terminal.answer("Fine.", "")
        terminal.answer("> ", "/help\n")
        terminal.answer("> ", "/exit\n")
        assert terminal.process.wait(60) == 0
        os.close(terminal.ours)
    assert "Welcome aboard." in terminal.screen and (tmp_path / "made").exists()
    assert [request.last_text for request in model.requests[2:]] == ["Tidy up attic now.", "Explain."]
