"""This module holds the base class of the workspace's dialogs, and the simple input and choice dialogs."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Checkbox, Input, Label, Static

from orchestrator.display.content import plain
from orchestrator.model.errors import BadInput
from orchestrator.tui.errors import error_text
from orchestrator.tui.text import line

T = TypeVar("T")


def typed_path(text: str) -> Path:
    """Returns the path without the quotes that a terminal may add to a dragged file."""
    try:
        return Path(text.strip().strip("'\"")).expanduser()
    except RuntimeError:
        raise BadInput(f"The home directory in {text} is unknown. Give the whole path.") from None


class Frame(Vertical):
    def __init__(self, title: str, keys: str = "Esc closes") -> None:
        super().__init__()
        self.border_title, self.border_subtitle = line(title), plain(keys)


def field(label: str, box: Widget) -> Horizontal:
    return Horizontal(Label(label), box, classes="field")


class TickBox(Checkbox):
    """A checkbox whose state can be read without colour."""

    def __init__(self, label: str, value: bool = False) -> None:
        super().__init__(label, value, compact=True)

    def render(self) -> Content:
        box = plain("[✓]", "bold $text-success") if self.value else plain("[ ]")
        return box + " " + self.label.stylize("reverse" if self.has_focus else "")


class Dialog(ModalScreen[T | None]):
    BINDINGS = [Binding("escape", "leave", show=False)]

    def on_mount(self) -> None:
        """Clears notifications, which would cover the dialog's first lines."""
        self.app.clear_notifications()

    def action_leave(self) -> None:
        self.finish(None)

    def finish(self, result: T | None) -> None:
        # A second key press can arrive before the first has closed the dialog.
        if self.is_active:
            self.dismiss(result)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self and self.query(Frame):
            self.action_leave()

    def complain(self, problem: Exception) -> None:
        self.query_one(".problem", Static).update(plain(error_text(problem), "$text-error"))


class OutputDialog(Dialog[None]):
    """Shows the output of a slash command that is too long for a notification."""

    def __init__(self, title: str, text: Content) -> None:
        super().__init__()
        self._title, self._text = title, text

    def compose(self) -> ComposeResult:
        with Frame(self._title), VerticalScroll():
            yield Static(self._text)


class InputDialog(Dialog[str]):
    """Asks for one line of text."""

    def __init__(self, title: str, value: str) -> None:
        super().__init__()
        self._title, self._value = title, value

    def compose(self) -> ComposeResult:
        with Frame(self._title, "Enter accepts · Esc cancels"):
            yield Input(line(self._value, 1000).plain, compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.finish(event.value.strip() or None)


class ChoiceDialog(Dialog[str]):
    """Shows a few buttons, and returns the name of the one pressed. Cancel has the focus."""

    AUTO_FOCUS = "#cancel"
    BINDINGS = [Binding("left", "app.focus_previous"), Binding("right", "app.focus_next")]

    def __init__(self, title: str, text: str, choices: Mapping[str, str]) -> None:
        super().__init__()
        self._title, self._text, self._choices = title, text, choices

    def compose(self) -> ComposeResult:
        with Frame(self._title):
            yield Static(plain(self._text))
            with Horizontal(classes="buttons"):
                for name, label in self._choices.items():
                    yield Button(plain(label), "primary", id=name, compact=True)
                yield Button("Cancel", id="cancel", compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.finish(None if event.button.id == "cancel" else event.button.id)
