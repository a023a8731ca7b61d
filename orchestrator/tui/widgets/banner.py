"""This widget warns that the context is filling up, and shows the progress of compacting it."""

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Button, Static

from orchestrator.config.settings import Settings, context_warning
from orchestrator.model.listing import Info
from orchestrator.tui.text import line


class Banner(Horizontal):
    def compose(self) -> ComposeResult:
        yield Static()
        yield Button("Compact & Continue", id="continue", compact=True)

    def show(self, settings: Settings, info: Info, stage: str | None) -> None:
        """`stage` is set while the session is being compacted into a new tab."""
        level = context_warning(settings, info.tokens, info.window)
        self.display = bool(level or stage)
        self.set_classes(f"-{level}" if level and not stage else "")
        self.query_one(Button).display = not stage
        self.query_one(Button).disabled = info.compacting
        if stage:
            self.query_one(Static).update(line(stage))
        elif level and info.window:
            advice = " Compact now." if level == "red" else ""
            self.query_one(Static).update(line(f"Context is {info.tokens / info.window:.0%} full.{advice}"))
