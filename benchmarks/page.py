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

CHARTED = ("steps", "crowd", "start")
"""The chart needs these. It shows retention too, for those who have the transcripts."""


def write(page: Path, results: Mapping[str, Sequence[Row]]) -> None:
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
    if results.keys() >= set(CHARTED):
        rows = [row for name in (*CHARTED, "retention") for row in results.get(name, ()) if row.charted]
        page.with_suffix(".svg").write_text(chart.svg(rows))


def table(rows: Sequence[Row]) -> str:
    lines = [HEADINGS, ("---", "---:", "---", "---", "---"), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _caption(name: str) -> str:
    machine = (
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )
    return f"`just bench {name}`, {time.strftime('%Y-%m-%d')}: {machine}"
