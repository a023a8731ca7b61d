"""This widget charts a context's size over a session's events, and marks compactions, merges and forks."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from orchestrator.display.content import muted, plain
from orchestrator.model.text import count
from orchestrator.verbs.read.timeline import TimelineEntry

MARKS = {
    "compaction": ("C", "$text-warning"),
    "merge": ("M", "$text-success"),
    "transfer": ("T", "$text-accent"),
    "fork": ("F", "$text-primary"),
    "undo": ("U", "$text-error"),
    "trim": ("t", "$text-warning"),
}
"""If several marks fall in one column, the one listed first is drawn."""
_BLOCKS = " ▁▂▃▄▅▆▇█"
_AXIS = 6


class Chart(Widget):
    ALLOW_SELECT = False

    @dataclass
    class Clicked(Message):
        number: int

    moments: Sequence[TimelineEntry] = ()
    cursor = 0
    _columns: Sequence[tuple[range, int, str | None]] = ()

    def show(self, moments: Sequence[TimelineEntry]) -> None:
        self.moments = moments
        self.on_resize()

    def on_resize(self) -> None:
        """A column shows the largest of its events, so that no peak is lost."""
        many, width = len(self.moments), max(1, self.size.width - _AXIS)
        columns: list[tuple[range, int, str | None]] = []
        for x in range(width if many else 0):
            span = range(x * many // width, max((x + 1) * many // width, x * many // width + 1))
            inside = self.moments[span.start : span.stop]
            first = not columns or columns[-1][0] != span
            marks = {moment.mark for moment in inside if first}
            mark = next((name for name in MARKS if name in marks), None)
            columns.append((span, max(moment.tokens for moment in inside), mark))
        self._columns = columns
        self.refresh()

    def render(self) -> Content:
        if not self._columns:
            return muted("Reading the log…")
        height, top = max(1, self.size.height - 1), max(1, *(tokens for _, tokens, _ in self._columns))
        rows = []
        for level in reversed(range(height)):
            label = count(top) if level == height - 1 else "" if level else "0"
            cells = [
                (
                    _BLOCKS[max(0, min(8, -(-tokens * height * 8 // top) - level * 8))],
                    "$accent on $foreground 8%" if self.cursor in span else "$primary",
                )
                for span, tokens, _ in self._columns
            ]
            rows.append(Content.assemble(muted(f"{label:>{_AXIS - 1}} "), *cells))
        signs = [
            plain(MARKS[mark][0], f"bold {MARKS[mark][1]}") if mark else " " for _, _, mark in self._columns
        ]
        return Content("\n").join([*rows, Content.assemble(" " * _AXIS, *signs)])

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) and 0 <= at.x - _AXIS < len(self._columns):
            self.post_message(self.Clicked(self._columns[at.x - _AXIS][0].start))
