"""The page's chart: a panel of bars for each row that asks for one. Every axis is linear from zero."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.rows import SEGUE, Row, amount

_PANEL, _LABELS, _BARS, _LINE, _HEAD, _MARGIN = 440, 165, 190, 23, 50, 20
_OURS, _OTHERS, _INK, _FAINT = "#0969da", "#afb8c1", "#1f2328", "#59636e"


def svg(rows: Sequence[Row]) -> str:
    shapes, top = list[str](), _MARGIN
    for first in range(0, len(rows), 2):
        pair = rows[first : first + 2]
        for column, row in enumerate(pair):
            shapes += [f'<g transform="translate({_MARGIN + column * _PANEL} {top})">', *_panel(row), "</g>"]
        top += _HEAD + _LINE * max(1 + len(row.beside) for row in pair) + _MARGIN
    width = 2 * _PANEL + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}" width="{width}" role="img" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">',
            "<title>Segue and its peers</title>",
            # Its own background keeps it readable on a dark page.
            f'<rect width="{width}" height="{top}" rx="8" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(row: Row) -> Iterator[str]:
    figures = {SEGUE: row.segue, **row.beside}
    better = "More" if row.target and row.target.at_least else "Less"
    yield f'<text y="14" font-size="15" font-weight="bold">{escape(row.charted)}</text>'
    yield f'<text y="32" font-size="12" fill="{_FAINT}">{better} is better</text>'
    for line, (name, value) in enumerate(figures.items()):
        middle, length = _HEAD + line * _LINE + 5, max(1.5, _BARS * value / (max(figures.values()) or 1))
        colour, weight = (_OURS, "bold") if name == SEGUE else (_OTHERS, "normal")
        text = f'<text y="{middle + 5}" font-weight="{weight}"'
        yield f'{text} x="{_LABELS - 8}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{_LABELS}" y="{middle - 8}" width="{length:.1f}" height="16" fill="{colour}"/>'
        yield f'{text} x="{_LABELS + length + 6:.1f}">{amount(value, row.unit)}</text>'
