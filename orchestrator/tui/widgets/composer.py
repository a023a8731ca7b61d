"""This widget is the workspace's message input box, with completion of slash commands."""

from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.widgets import TextArea

from orchestrator.client.slash import COMMANDS


def completions(text: str) -> list[str]:
    return [name for name in COMMANDS if text.startswith("/") and name.startswith(text[1:].lower())]


class Composer(TextArea):
    @dataclass
    class Submitted(Message):
        text: str

    def __init__(self) -> None:
        super().__init__(placeholder="Message, or / for commands", highlight_cursor_line=False)
        self._sent = ""

    def fill(self, text: str) -> None:
        self.text = text
        self.move_cursor(self.document.end)

    def on_key(self, event: events.Key) -> None:
        found = completions(self.text)
        unfinished = found and self.text[1:].lower() not in found
        if (event.key == "tab" and found) or (event.key == "enter" and unfinished):
            self.fill(f"/{found[0]} ")
        elif event.key == "enter":
            if self.text.strip():
                self._sent = self.text
                self.post_message(self.Submitted(self.text))
                self.clear()
        elif event.key in ("shift+enter", "alt+enter", "ctrl+j"):
            self.insert("\n")
        elif event.key == "up" and not self.text:
            self.fill(self._sent)
        else:
            return
        event.prevent_default()
        event.stop()
