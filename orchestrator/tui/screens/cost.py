"""What a session has cost."""

from collections.abc import Iterator, Sequence
from itertools import chain

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from orchestrator.client.costs import Costs, by_model
from orchestrator.text import one_line, usd
from orchestrator.tui.screens.dialog import Dialog, Frame
from orchestrator.tui.words import MUTED, branch, muted, plain

_LAST_CALLS = 10
_FIGURES = ("Input", "Cache read", "Cache write", "Output", "Cost")


def _tables(*tables: Sequence[Sequence[str]]) -> Iterator[Content]:
    """Each starts with its header. The first column names a row, and the figures line up across them."""
    shown = [table for table in tables if table[1:]]
    widths = [max(map(cell_len, column)) for column in zip(*chain(*shown), strict=True)]
    for table in shown:
        yield Content()
        for row in table:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            cells = [row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]
            yield plain("  ".join(cells), MUTED if row is table[0] else "")


def _report(costs: Costs) -> Iterator[Content]:
    yield plain(f"This session {usd(costs.own_usd)}   With its sub-agents {usd(costs.tree_usd)}", "bold")
    if costs.compaction_usd:
        yield muted(f"Compaction took {usd(costs.compaction_usd)} of this session's share.")
    models = [
        [one_line(each.model, 24) + " (compaction)" * (each.purpose != "turn"), *each.figures]
        for each in by_model(costs.calls)
    ]
    calls = [
        [f"{each.request} {each.purpose} {each.outcome}".removesuffix(" done"), *each.figures]
        for each in costs.calls[-_LAST_CALLS:]
    ]
    blank = [""] * (len(_FIGURES) - 1)
    children = [
        [f"{branch(depth)}{one_line(info.agent, 16)} {info.session}", *blank, usd(info.cost)]
        for depth, info in costs.children
    ]
    yield from _tables(
        [("Model", *_FIGURES), *models],
        [("Latest calls", *_FIGURES), *calls],
        [("Sub-agent", *blank, "Cost"), *children],
    )
    if costs.unknown:
        yield muted(f"\n{costs.unknown} of the calls broke off before their cost was reported.")


class CostDialog(Dialog[None]):
    def __init__(self, title: str, costs: Costs) -> None:
        super().__init__()
        self._title, self._costs = title, costs

    def compose(self) -> ComposeResult:
        with Frame(f"Cost of {self._title}"), VerticalScroll():
            yield Static(Content("\n").join(_report(self._costs)))
