"""This widget draws the workspace's row of tabs, and handles clicks on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.tui.text import dot, line

_WIDEST, _NARROWEST = 28, 12
_EDGE = 5
"""Room for the count of tabs that are out of sight on one side."""


def _shortened(title: str, width: int) -> Content:
    """Shortens a title but keeps an ending such as "(compacted)", which tells a copy from its source."""
    start, bracket, rest = title.rpartition(" (")
    if not (start and rest.endswith(")") and line(title).cell_length > width):
        return line(title, width)
    ending = line(bracket + rest, width)
    if ending.cell_length > width // 2:
        ending = line(f"({rest[:1]})")
    return line(start, width - ending.cell_length - 1) + " " + ending


@dataclass(frozen=True)
class TabLabel:
    session: str
    title: str
    status: str
    starred: bool
    unread: bool
    shown: bool

    def drawn(self, width: int) -> Content:
        signs = [
            *([dot(self.status) + " "] if self.status != "idle" else []),
            *([plain("★ ", "$text-warning")] if self.starred else []),
        ]
        style = "bold $text" if self.shown or self.unread else MUTED
        title = _shortened(self.title, _WIDEST if self.shown else width).stylize(style)
        unread = plain(" •", "bold $text-accent") if self.unread else ""
        label = Content.assemble(" ", *signs, title, unread, " ▾ " if self.shown else " ")
        return label.stylize_before("on $primary 45%") if self.shown else label


class TabBar(Widget):
    ALLOW_SELECT = False

    @dataclass
    class Chosen(Message):
        session: str | None
        action: str | None

    def __init__(self) -> None:
        super().__init__()
        self.labels: Sequence[TabLabel] = ()
        self.places: list[tuple[int, int, str | None, str | None]] = []
        """The columns, session and action of each clickable part."""
        self._filtered = False

    def show(self, labels: Sequence[TabLabel], filtered: bool) -> None:
        if (labels, filtered) != (self.labels, self._filtered):
            self.labels, self._filtered = labels, filtered
            self.refresh()

    def column(self, session: str) -> int:
        return next((start for start, _, name, _ in self.places if name == session), 0)

    def _fitted(self, room: int) -> tuple[int, list[Content]]:
        """Returns the index of the first visible tab and the labels that fit. Titles shrink first."""
        at = next((n for n, label in enumerate(self.labels) if label.shown), 0)
        # A tab is at least four columns wide, so only this many on each side can be visible.
        reach = max(0, room // 4)
        start = max(0, at - reach)
        near = self.labels[start : at + reach + 1]
        for width in range(_WIDEST, _NARROWEST - 1, -4):
            drawn = [label.drawn(width) + plain("│", "$foreground 20%") for label in near]
            if len(near) == len(self.labels) and sum(each.cell_length for each in drawn) <= room:
                return 0, drawn
        first = last = at - start
        room -= 2 * _EDGE + sum(each.cell_length for each in drawn[first : first + 1])
        for _ in drawn:
            if first and drawn[first - 1].cell_length <= room:
                first -= 1
                room -= drawn[first].cell_length
            if last + 1 < len(drawn) and drawn[last + 1].cell_length <= room:
                last += 1
                room -= drawn[last].cell_length
        return start + first, drawn[first : last + 1]

    def render(self) -> Content:
        labels = self.labels
        parts: list[tuple[Content, str | None, str | None]] = []
        if self._filtered:
            parts.append((plain(" Unread only ", "$text-accent on $accent 20%"), None, "filter"))
        first, drawn = self._fitted(self.size.width - 3 - sum(part.cell_length for part, _, _ in parts))
        after = first + len(drawn)
        if first:
            parts.append((_beyond(f" ‹{first} ", labels[:first]), labels[first - 1].session, None))
        for label, content in zip(labels[first:], drawn, strict=False):
            parts.append((content, label.session, "menu" if label.shown else None))
        if rest := labels[after:]:
            parts.append((_beyond(f" {len(rest)}› ", rest), rest[0].session, None))
        parts.append((muted(" + "), None, "new"))
        self.places, start = [], 0
        for content, session, action in parts:
            self.places.append((start, start + content.cell_length, session, action))
            start += content.cell_length
        return Content().join(content for content, _, _ in parts)

    def on_click(self, event: events.Click) -> None:
        for start, end, session, action in self.places:
            if start <= event.x < end:
                by_button = {2: "close", 3: "menu"}.get(event.button) if session else None
                self.post_message(self.Chosen(session, by_button or action))


def _beyond(text: str, labels: Sequence[TabLabel]) -> Content:
    calling = any(label.unread or label.status == "waiting" for label in labels)
    return plain(text, "bold $text-accent" if calling else MUTED)
