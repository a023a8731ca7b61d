"""This module renders Markdown as styled terminal lines of a given width, for chat and the workspace.

Textual's own Markdown makes a widget of every paragraph, bullet and cell, which takes seconds for a page of
replies. These lines need one widget for a whole reply.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node
from textual.content import Content
from textual.highlight import highlight
from textual.style import Style

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.model.text import visible

LONGEST_MARKDOWN = 20_000
"""Parsing is slow on some texts, so a longer one is shown as it is."""
ADDRESS = "address"
"""The key in a link's style metadata that holds its URL."""
# Link definitions are left as text: they would vanish, and each block is rendered by itself.
_PARSER = MarkdownIt("gfm-like", {"html": False}).disable("reference")
# Fuzzy matching would turn `setup.py` into a link to a .py domain.
_PARSER.linkify.set({"fuzzy_link": False})  # type: ignore[union-attr]
_EMPHASES = {"strong": "bold", "em": "italic", "s": "strike"}
_RULE, _GAP = "$foreground 25%", "  "
_NARROWEST = 8
_LONGEST_COLOURED = 1000
"""Wrapping a highlighted line is quadratic in its spans, so a longer line is not highlighted."""


@dataclass(frozen=True)
class WrappedLine:
    text: Content = field(default_factory=Content)
    margin: Content = field(default_factory=Content)
    joint: str = "\n"
    """The text between the previous line and this one, so that copying can undo the wrapping."""
    code: bool = False


_Known = dict[tuple[str, int, bool], list[WrappedLine]]
"""A cache of lines, keyed by source text, width, and whether the text was parsed as Markdown."""


class MarkdownRenderer:
    """Caches the blocks of its previous text, so that only the last block of a growing reply is rendered."""

    def __init__(self) -> None:
        self._known: _Known = {}

    def lines(self, text: str, width: int) -> list[WrappedLine]:
        text, width = visible(text), max(width, _NARROWEST)
        earlier, self._known = self._known, {}
        if len(text) <= LONGEST_MARKDOWN:
            with suppress(RecursionError):  # Emphasis nests without limit.
                return self._markdown(text, width, earlier)
        lines = []
        for row in text.split("\n"):
            key = row, width, False
            self._known[key] = earlier.get(key) or list(_wrapped(plain(row), width))
            lines += self._known[key]
        return lines

    def _markdown(self, text: str, width: int, earlier: _Known) -> list[WrappedLine]:
        source, lines = text.split("\n"), []
        for node in Node(_PARSER.parse(text)).children:
            key = "\n".join(source[slice(*node.map or (0, None))]), width, True
            self._known[key] = earlier.get(key) or list(_block(node, width))
            lines += [WrappedLine(), *self._known[key]]
        return lines[1:]


def last_block_start(text: str) -> int:
    """Returns where a growing text's last block begins. Nothing that is added can change those before it."""
    lines = text.split("\n")[:-1]  # An unfinished line may yet continue the block above it.
    if len(text) > LONGEST_MARKDOWN or "\r" in text:
        return 0
    starts = [it.map[0] for it in _PARSER.parse("\n".join(lines)) if it.map and not it.level]
    return sum(len(line) + 1 for line in lines[: starts[-1]]) if len(starts) > 1 else 0


def _inline(node: Node) -> Content:
    """Removes control characters again, since parsing can make one from an entity such as `&#x202e;`."""
    inside = Content().join(map(_inline, node.children))
    match node.type:
        case "softbreak" | "hardbreak":
            return Content("\n")
        case "text":
            return plain(node.content)
        case "strong" if node.markup == "__" and inside.plain.isidentifier():  # As in `__init__.py`.
            return plain(f"__{inside.plain}__")
        case "code_inline":
            return plain(node.content, "$text-accent")
        case "link" | "image":
            address = Style.from_meta({ADDRESS: str(node.attrs.get("href") or node.attrs.get("src") or "")})
            label = inside if node.type == "link" else muted("[image] ") + inside
            return label.stylize_before("underline $text-primary").stylize(address)
    return inside.stylize_before(_EMPHASES[node.type]) if node.type in _EMPHASES else inside


def _wrapped(content: Content, width: int) -> Iterator[WrappedLine]:
    for whole in content.split(allow_blank=True):
        at, joint = 0, "\n"
        for piece in whole.wrap(width) if whole.cell_length > width else [whole]:
            yield WrappedLine(piece, joint=joint)
            at = whole.plain.find(piece.plain, at) + len(piece)
            joint = " " * whole.plain[at : at + 1].isspace()


def _block(node: Node, width: int) -> Iterator[WrappedLine]:
    match node.type:
        case "heading":
            yield from _wrapped(_inline(node).stylize_before("bold $text-primary"), width)
        case "hr":
            yield WrappedLine(plain("─" * width, _RULE))
        case "fence" | "code_block":
            yield from _code(node, width)
        case "blockquote":
            yield from _indented(node, plain("▎ ", _RULE), plain("▎ ", _RULE), width)
        case "bullet_list" | "ordered_list":
            first, many = int(node.attrs.get("start", 1)), len(node.children)
            numbered = node.type == "ordered_list"
            signs = [f"{first + n}. " if numbered else "• " for n in range(many)]
            room = len(signs[-1])
            for sign, item in zip(signs, node.children, strict=True):
                yield from _indented(item, plain(sign.rjust(room), "$text-primary"), plain(" " * room), width)
        case "table":
            yield from _table([row.children for part in node.children for row in part.children], width)
        case _:
            yield from _wrapped(_inline(node), width)


def _indented(node: Node, first: Content, rest: Content, width: int) -> Iterator[WrappedLine]:
    """Indents a block, unless that would leave too little room for its text."""
    if width - first.cell_length < _NARROWEST:
        first = rest = Content()
    lines: list[WrappedLine] = []
    for child in node.children:
        if lines and child.type == "paragraph":
            lines.append(WrappedLine())
        lines += _block(child, width - first.cell_length)
    for number, line in enumerate(lines or [WrappedLine()]):
        yield replace(line, margin=(rest if number else first) + line.margin)


def _code(node: Node, width: int) -> Iterator[WrappedLine]:
    language = "".join(node.info.split()[:1]) or "text"
    code = highlight(node.content.rstrip("\n").expandtabs(4), language=language)
    for row in code.split(allow_blank=True):
        whole = row if len(row) <= _LONGEST_COLOURED else row.without_spans
        first, *rest = whole.fold(width - 2) if whole.cell_length > width else [whole]
        yield WrappedLine(first, code=True)
        yield from (WrappedLine(piece, muted("↳ "), "", True) for piece in rest)


def _table(rows: Sequence[Sequence[Node]], width: int) -> Iterator[WrappedLine]:
    header, *body = ([_inline(cell) for cell in row] for row in rows)
    widths = [max(1, *(cell.cell_length for cell in column)) for column in zip(header, *body, strict=True)]
    room = width - len(_GAP) * (len(widths) - 1)
    if body and sum(min(each, _NARROWEST) for each in widths) > room:
        yield from _records(header, body, width)
        return
    limit = min(max(widths), width)
    while limit > 1 and sum(min(each, limit) for each in widths) > room:
        limit -= 1
    widths = [min(each, limit) for each in widths]
    right = ["right" in str(cell.attrs.get("style")) for cell in rows[0]]
    for row in ([cell.stylize("bold") for cell in header], [plain("─" * n, _RULE) for n in widths], *body):
        columns = ([line.text for line in _wrapped(cell, n)] for cell, n in zip(row, widths, strict=True))
        for cells in zip_longest(*columns, fillvalue=Content()):
            padded = (
                cell.pad_left(n - cell.cell_length) if flush else cell.pad_right(n - cell.cell_length)
                for cell, n, flush in zip(cells, widths, right, strict=True)
            )
            yield WrappedLine(Content(_GAP).join(padded).rstrip())


def _records(
    header: Sequence[Content], body: Sequence[Sequence[Content]], width: int
) -> Iterator[WrappedLine]:
    """Renders a table that is too wide as one record per row."""
    for number, row in enumerate(body):
        if number:
            yield WrappedLine()
        for name, cell in zip(header, row, strict=True):
            yield from _wrapped((name + ": ").stylize(MUTED) + cell, width)
