"""This widget shows a model's reply as Markdown, and draws only the visible lines."""

from dataclasses import dataclass

from textual import events
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip
from textual.style import Style
from textual.visual import Visual
from textual.widget import Widget

from orchestrator.display.markdown import ADDRESS, MarkdownRenderer, WrappedLine


class ReplyText(Widget):
    @dataclass
    class LinkClicked(Message):
        address: str

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text, self._renderer = text, MarkdownRenderer()
        self._lines: list[WrappedLine] = []
        self._width: int | None = None

    def show(self, text: str) -> None:
        if text != self._text:
            self._text, self._width = text, None
            self.refresh(layout=True)

    def _set(self, width: int) -> list[WrappedLine]:
        if width != self._width:
            self._lines, self._width = self._renderer.lines(self._text, width), width
        return self._lines

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._set(width))

    def render_line(self, y: int) -> Strip:
        lines = self._set(width := self.size.width)
        line = lines[y] if y < len(lines) else WrappedLine()
        text = line.text.truncate(width - line.margin.cell_length, pad=True)
        content = line.margin + (text.stylize_before("on $foreground 6%") if line.code else text)
        if (selection := self.text_selection) and (span := selection.get_span(y)):
            start, end = span
            chosen = Style.from_styles(self.screen.get_component_styles("screen--selection"))
            content = content.stylize(chosen, start, len(line.margin) + len(line.text) if end < 0 else end)
        strips = Visual.to_strips(self, content, width, 1, self.visual_style, apply_selection=False, pad=True)
        return strips[0].apply_offsets(0, y) if strips else Strip.blank(width)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        parts: list[str] = []
        for y, line in enumerate(self._lines):
            if span := selection.get_span(y):
                start, end = span
                start = start if line.joint == "\n" else max(start, len(line.margin))
                whole = Content.assemble(line.margin, line.text).plain
                parts += [line.joint, whole[start : None if end < 0 else end]]
        return "".join(parts[1:]), "\n"

    def on_click(self, event: events.Click) -> None:
        if address := event.style.meta.get(ADDRESS):
            self.post_message(self.LinkClicked(address))
