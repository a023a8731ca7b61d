"""Writes a run's figures into docs/benchmarks.md, between each benchmark's pair of markers."""

import os
import platform
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks import chart
from benchmarks.model import Failed
from benchmarks.rows import HEADINGS, Row

CHARTED = ("steps", "crowd", "start", "retention")


def write(page: Path, results: Mapping[str, Sequence[Row]]) -> list[Path]:
    """Other benchmarks' tables stay. So does the chart, unless the run has all that it shows."""
    text = page.read_text()
    for name, rows in results.items():
        opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        before, _, rest = text.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            raise Failed(f"{page} has no place for `{name}`. Add `{opening.strip()}` and `{closing}`.")
        text = f"{before}{opening}{table(rows)}\n\n<sub>{_caption(name)}</sub>\n{closing}{after}"
    page.write_text(text)
    if not results.keys() >= set(CHARTED):
        return [page]
    picture = page.with_suffix(".svg")
    picture.write_text(chart.svg([row for name in CHARTED for row in results[name] if row.charted]))
    return [page, picture]


def table(rows: Sequence[Row]) -> str:
    lines = [HEADINGS, ("---", "---:", "---", "---", "---"), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _caption(name: str) -> str:
    machine = (
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )
    return f"`just bench {name}`, {time.strftime('%Y-%m-%d')}: {machine}"
