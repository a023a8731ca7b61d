"""This widget scrolls through any number of text lines, and draws only the visible ones."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import chop_cells
from textual import events
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual

from orchestrator.model.text import visible

StyledLine = tuple[str, str]
"""Printable text and its style."""


def wrapped(text: str, width: int, style: str = "") -> Iterator[StyledLine]:
    width = max(width, 10)
    words = re.compile(f".{{1,{width}}}$|.{{1,{width - 1}}} |.{{{width}}}")
    for whole in visible(text).expandtabs(4).split("\n"):
        for piece in words.findall(whole) or [""]:
            yield from ((part, style) for part in ([piece] if piece.isascii() else chop_cells(piece, width)))


class Lines(ScrollView, can_focus=False):
    @dataclass
    class Clicked(Message):
        lines: "Lines"
        number: int

    lines: Sequence[StyledLine] = ()
    cursor: int | None = None

    def show(self, lines: Sequence[StyledLine]) -> None:
        self.lines, self.virtual_size = lines, Size(0, len(lines))
        self.refresh()

    def point(self, number: int) -> None:
        self.cursor = number
        self.scroll_to_region(Region(0, max(0, number - 2), 1, 5), animate=False, immediate=True)
        self.refresh()

    def on_click(self, event: events.Click) -> None:
        if at := event.get_content_offset(self):
            self.post_message(self.Clicked(self, self.scroll_offset.y + at.y))

    def render_line(self, y: int) -> Strip:
        number, width = self.scroll_offset.y + y, self.scrollable_content_region.width
        text, style = self.lines[number] if number < len(self.lines) else ("", "")
        if number == self.cursor:
            style += " bold on $primary 45%"
        content = Content(text).truncate(width, ellipsis=True, pad=True).stylize(style.strip())
        strips = Visual.to_strips(self, content, width, 1, self.visual_style, apply_selection=False, pad=True)
        return strips[0] if strips else Strip.blank(width)
