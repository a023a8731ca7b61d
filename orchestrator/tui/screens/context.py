"""This dialog shows what fills each open session's context, and compacts the selected session."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

from textual import work
from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from orchestrator.display.content import muted, plain
from orchestrator.display.window import window_line
from orchestrator.model.listing import Info
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES, error_text
from orchestrator.tui.screens.dialog import Dialog, Frame
from orchestrator.tui.text import GAUGE_STYLES, bar, branch, dot, gauge_label, line
from orchestrator.tui.widgets.finder import Finder, FinderItem
from orchestrator.verbs.context.usage import ContextUsage, MeasureContext
from orchestrator.verbs.workspace.overview import ListFamilies

CompactCallback = Callable[[str, Callable[[str], None]], Coroutine[Any, Any, None]]
"""Compacts a session, and reports progress through the callback."""


def _choice(depth: int, info: Info) -> FinderItem:
    name = line(info.agent, 20, "bold") + " " + line(info.title)
    label = Content.assemble(muted(branch(depth)), dot(info.status), " ", name)
    return FinderItem(info.session, label, gauge_label(info))


def _breakdown(found: ContextUsage) -> Iterator[Content]:
    gauge = found.gauge
    whole, style = gauge.window or gauge.tokens or 1, GAUGE_STYLES.get(gauge.state, "")
    for name, size in (*gauge.categories.items(), ("total", gauge.tokens)):
        last = name == "total"
        figures = plain(f"{name.replace('_', ' ').capitalize():<16}{size:>10,}  ", "bold" * last)
        yield figures + bar(size / whole, 30, style * last) + muted(f" {size / whole:>4.0%}")
    yield muted(window_line(gauge.window, found.window_source, found.automatic, gauge.trigger))
    yield muted(f"Basis: {gauge.basis}")


class ContextDialog(Dialog[None]):
    def __init__(
        self, transport: Transport, sessions: Sequence[tuple[int, Info]], first: str, compact: CompactCallback
    ) -> None:
        super().__init__()
        self._transport, self._sessions, self._compact = transport, sessions, compact
        self._finder = Finder([_choice(*each) for each in sessions], None, first)
        self._status, self._notify = Static(classes="problem"), self.app.notify
        self._measured: tuple[str, int] | None = None

    def compose(self) -> ComposeResult:
        with Frame("Context", "↑↓ choose · Enter compacts · Esc closes"):
            yield self._finder
            yield Static(muted("Measuring…"), id="breakdown")
            yield self._status

    def on_mount(self) -> None:
        self.set_interval(0.5, self._update)

    async def _update(self) -> None:
        tops = [info.session for depth, info in self._sessions if not depth]
        try:
            sessions = await in_thread(self._transport.call, ListFamilies(sessions=tops))
        except FAILURES as error:
            self._report(error_text(error))
            return
        if sessions != self._sessions and self.is_active:
            self._sessions = sessions
            self._finder.offer([_choice(*each) for each in sessions])

    def on_finder_pointed(self, event: Finder.Pointed) -> None:
        wanted = next(
            ((info.session, info.seq) for _, info in self._sessions if info.session == event.id), None
        )
        measuring = any(each.node is self and each.is_running for each in self.workers)
        # A busy session changes faster than it can be measured, so let a running measurement finish.
        if wanted and wanted != self._measured and not (measuring and event.id in (self._measured or ())):
            self._measured = wanted
            self._measure(wanted[0])

    @work(exclusive=True)
    async def _measure(self, session: str) -> None:
        breakdown = self.query_one("#breakdown", Static)  # The dialog may be closing when the answer comes.
        try:
            lines = list(_breakdown(await in_thread(self._transport.call, MeasureContext(session=session))))
        except FAILURES as error:
            lines = [plain(error_text(error), "$text-error")]
        breakdown.update(Content("\n").join(lines))

    def _report(self, text: str) -> None:
        if self.is_attached:
            self._status.update(plain(text, "$text-accent"))
        elif not text.endswith("…"):
            self._notify(text)

    def on_finder_picked(self, event: Finder.Picked) -> None:
        # The app owns the worker, so that the result is still reported after this dialog closes.
        self.app.run_worker(self._compact(event.id, self._report))
