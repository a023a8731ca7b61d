"""This dialog edits the context warning thresholds and the colour theme."""

from dataclasses import replace
from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Button, Input, Select, Static

from orchestrator.config.settings import Settings, load_settings, save_settings
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.tui.screens.dialog import Dialog, Frame, TickBox, field


def _fraction(name: str, typed: str) -> float:
    try:
        if 0 < (percent := float(typed.strip().removesuffix("%"))) <= 100:
            return round(percent / 100, 6)
    except ValueError:
        pass
    raise BadInput(f"The {name} threshold takes a percentage above 0 and up to 100.")


class SettingsDialog(Dialog[Settings]):
    def __init__(self, home: Path, settings: Settings) -> None:
        super().__init__()
        self._home, self._settings, self._theme = home, settings, self.app.theme

    def compose(self) -> ComposeResult:
        with Frame("Settings", "Tab moves · Esc cancels"):
            yield TickBox("Show context consumption warnings", self._settings.warnings)
            for name, share in (("yellow", self._settings.yellow), ("red", self._settings.red)):
                yield field(f"{name.title()} at %", Input(f"{share * 100:g}", id=name, compact=True))
            themes = [(name, name) for name in sorted(self.app.available_themes)]
            yield field("Theme", Select(themes, value=self._theme, allow_blank=False, compact=True))
            yield Static(classes="problem")
            with Horizontal(classes="buttons"):
                yield Button("Save", "primary", compact=True)

    def on_select_changed(self, event: Select.Changed) -> None:
        self.app.theme = str(event.value)

    def action_leave(self) -> None:
        self.app.theme = self._theme
        super().action_leave()

    @on(Input.Submitted)
    @on(Button.Pressed)
    def _accept(self) -> None:
        try:
            yellow, red = (_fraction(box.id or "", box.value) for box in self.query(Input))
            if yellow > red:
                raise BadInput("The yellow threshold is above the red one. Change one of them.")
            shown = self.query_one(TickBox).value
            chosen = replace(
                load_settings(self._home), warnings=shown, yellow=yellow, red=red, theme=self.app.theme
            )
            save_settings(self._home, chosen)
        except SegueError as error:
            self.complain(error)
        else:
            self.finish(chosen)
