"""This dialog shows what a session has cost, by model, call and sub-agent."""

from collections.abc import Iterator, Sequence
from itertools import chain

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.model.text import one_line, usd
from orchestrator.tui.screens.dialog import Dialog, Frame
from orchestrator.tui.text import branch
from orchestrator.verbs.read.conversation import Costs

_LAST_CALLS = 10
_WIDTH, _EDGES = 110, 6
_FIGURES = ("Input", "Cache read", "Cache write", "Output", "Cost")


def _tables(width: int, *tables: Sequence[Sequence[str]]) -> Iterator[Content]:
    """Renders tables with their columns aligned. Each starts with its header, and each row with its name."""
    shown = [table for table in tables if table[1:]]
    if not shown:
        return
    first, *widths = [max(map(cell_len, column)) for column in zip(*chain(*shown), strict=True)]
    first = min(first, width - sum(each + 2 for each in widths))
    for table in shown:
        yield Content()
        for number, (name, *cells) in enumerate(table):
            figures = "".join(cell.rjust(each + 2) for cell, each in zip(cells, widths, strict=True))
            # A name that would push the cost out of sight takes a line of its own.
            gap = " " * (first - cell_len(name)) if cell_len(name) <= first else "\n" + " " * first
            yield plain(name + gap + figures, "" if number else MUTED)


def _report(costs: Costs, width: int) -> Iterator[Content]:
    yield plain(f"This session {usd(costs.own_usd)}   With its sub-agents {usd(costs.tree_usd)}", "bold")
    if costs.compaction_usd:
        yield muted(f"Compaction took {usd(costs.compaction_usd)} of this session's share.")
    models = [
        [one_line(each.model, 48) + " (compaction)" * (each.purpose != "turn"), *each.figures]
        for each in costs.models
    ]
    calls = [
        [f"{each.request} {each.purpose} {each.outcome}".removesuffix(" done"), *each.figures]
        for each in costs.calls[-_LAST_CALLS:]
    ]
    blank = [""] * (len(_FIGURES) - 1)
    children = [
        [f"{branch(each.depth)}{one_line(each.agent, 16)} {each.session}", *blank, usd(each.own_usd)]
        for each in costs.children
    ]
    yield from _tables(
        width,
        [("Model", *_FIGURES), *models],
        [("Latest calls", *_FIGURES), *calls],
        [("Sub-agent", *blank, "Cost"), *children],
    )
    if costs.unknown_calls:
        yield muted(f"\n{costs.unknown_calls} of the calls ended before their cost was reported.")


class CostDialog(Dialog[None]):
    def __init__(self, title: str, costs: Costs) -> None:
        super().__init__()
        self._title, self._costs = title, costs

    def compose(self) -> ComposeResult:
        width = min(self.app.size.width, _WIDTH) - _EDGES
        with Frame(f"Cost of {self._title}") as frame, VerticalScroll():
            report = Content("\n").join(_report(self._costs, width))
            frame.styles.width = _EDGES + max(50, *(row.cell_length for row in report.split()))
            yield Static(report)
