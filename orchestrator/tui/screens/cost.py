"""What a session has cost."""

from collections.abc import Iterator, Sequence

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


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[Content]:
    """The first column names a row, and the others are figures."""
    if not rows:
        return
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    yield Content()
    for row in (header, *rows):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]
        yield plain("  ".join(cells), MUTED if row is header else "")


def _report(costs: Costs) -> Iterator[Content]:
    yield plain(f"This session {usd(costs.own_usd)}   With its sub-agents {usd(costs.tree_usd)}", "bold")
    if costs.compaction_usd:
        yield muted(f"Compaction took {usd(costs.compaction_usd)} of this session's share.")
    models = [
        [one_line(each.model, 24) + " (compaction)" * (each.purpose != "turn"), *each.figures]
        for each in by_model(costs.calls)
    ]
    yield from _table(("Model", *_FIGURES), models)
    calls = [
        [f"{each.request} {each.purpose} {each.outcome}".removesuffix(" done"), *each.figures]
        for each in costs.calls[-_LAST_CALLS:]
    ]
    yield from _table(("Latest calls", *_FIGURES), calls)
    children = [
        [f"{branch(depth)}{info.agent} {info.session}", usd(info.cost)] for depth, info in costs.children
    ]
    yield from _table(("Sub-agent", "Cost"), children)
    if costs.unknown:
        yield muted(f"\n{costs.unknown} of the calls broke off before their cost was reported.")


class CostDialog(Dialog[None]):
    def __init__(self, title: str, costs: Costs) -> None:
        super().__init__()
        self._title, self._costs = title, costs

    def compose(self) -> ComposeResult:
        with Frame(f"Cost of {self._title}"), VerticalScroll():
            yield Static(Content("\n").join(_report(self._costs)))
