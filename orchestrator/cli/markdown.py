"""`MarkdownPrinter` prints a streaming reply as Markdown, in the terminal's own colours."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise

from textual.content import Content
from textual.style import Style

from orchestrator.cli.output import emit
from orchestrator.display.content import muted
from orchestrator.display.markdown import ADDRESS, MarkdownRenderer, WrappedLine, last_block_start
from orchestrator.model.text import visible

_CODES = {
    "bold": "1",
    "italic": "3",
    "underline": "4",
    "strike": "9",
    "$text-error": "31",
    "$text-success": "32",
    "$text-warning": "33",
    "$text-accent": "35",
    "$text-primary": "36",
    "$foreground": "90",
    "60%": "90",
}
"""The terminal's code for each word of a workspace style. Its palette suits its background, light or dark."""


class MarkdownPrinter:
    """Printed lines cannot change, so a block is printed once the next begins. Until then it is the draft."""

    def __init__(self, width: Callable[[], int]) -> None:
        self._width = width
        self._pending, self._begun = "", False
        self._draft_renderer = MarkdownRenderer()

    def add(self, piece: str) -> None:
        self._pending += piece
        if "\n" in piece and (start := last_block_start(text := visible(self._pending))):
            self._pending = text[start:]
            self._print(text[:start])

    def finish(self) -> None:
        text, self._pending = self._pending, ""
        self._print(text)
        self._begun = False

    def show_end(self, reply: str, lines: int) -> None:
        """Prints the last lines of a whole reply."""
        self._print(reply, lines)
        self._begun = False

    def draft(self, height: int) -> list[str]:
        """Returns the last lines of the block that is still being written. Any thread may call it."""
        lines = self._draft_renderer.lines(self._pending, self._width())
        lines = [WrappedLine()] * (self._begun and bool(lines)) + lines
        return [_ansi(line.margin + line.text) for line in lines[-height:]]

    def _print(self, text: str, last_lines: int | None = None) -> None:
        if not (lines := MarkdownRenderer().lines(text, self._width())):
            return
        if last_lines and len(lines) > last_lines:
            lines = [WrappedLine(Content("…")), *lines[-last_lines:]]
        rows = _with_addresses(_unfolded(lines))
        emit("\n" * self._begun + "".join(f"{_ansi(row)}\n" for row in rows), sys.stdout)
        self._begun = True


def _unfolded(lines: Iterable[WrappedLine]) -> list[Content]:
    """Leaves a long line of code for the terminal to fold, so that it is copied as one line."""
    rows: list[Content] = []
    for line in lines:
        if rows and line.code and not line.joint:
            rows[-1] += line.text
        else:
            rows.append(line.margin + line.text)
    return rows


def _with_addresses(rows: Iterable[Content]) -> Iterator[Content]:
    for _, group in groupby(rows, bool):
        yield from (block := [*group])
        yield from (muted(f"↳ {address}") for address in _hidden_addresses(block))


def _hidden_addresses(rows: Iterable[Content]) -> Iterator[str]:
    """Yields the address of each link that has some other label, since a label cannot be clicked here."""
    seen = {""}
    for row in rows:
        for start, end, style in row.spans:
            address = style.meta.get(ADDRESS, "") if isinstance(style, Style) else ""
            if address not in seen and address.removeprefix("mailto:") != row.plain[start:end]:
                seen.add(address)
                yield address


def _ansi(content: Content) -> str:
    spans = [(start, end, style.split()) for start, end, style in content.spans if isinstance(style, str)]
    edges, parts = sorted({0, len(content), *(at for span in spans for at in span[:2])}), []
    for left, right in pairwise(edges):
        words = (word for start, end, style in spans if start <= left < end for word in style)
        codes, text = ";".join(filter(None, map(_CODES.get, words))), visible(content.plain[left:right])
        parts.append(f"\x1b[{codes}m{text}\x1b[0m" if codes else text)
    return "".join(parts)
