"""The timeline screen steps through a session's events, and can fork the session from one of them."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Static, Tab, Tabs

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.display.items import Passage
from orchestrator.model.text import fill, visible
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES, error_text
from orchestrator.tui.screens.dialog import ChoiceDialog, Dialog
from orchestrator.tui.status import keys
from orchestrator.tui.text import ROLE_STYLES, line
from orchestrator.tui.timeline_views import context_at, event_at, request_at
from orchestrator.tui.widgets.chart import MARKS, Chart
from orchestrator.tui.widgets.lines import Lines, StyledLine, wrapped
from orchestrator.verbs.read.timeline import ReadTimeline, TimelineEntry
from orchestrator.verbs.workspace.tabs import OpenTab

_VIEWS: dict[str, Callable[[Transport, str, TimelineEntry], Iterator[Passage]]] = {
    "context": context_at,
    "request": partial(request_at, indented=True),
    "exact": request_at,
    "event": event_at,
}
_KEY_PAUSE = 0.05
_MESSAGE_TYPES = ("message_added", "reply_received", "item_imported")
_SELF_EVIDENT = (
    *_MESSAGE_TYPES,
    *("request_sent", "tool_finished", "child_started", "context_rewritten", "context_adopted"),
)
"""The line of any other event starts with its type."""


def _listed(moment: TimelineEntry) -> StyledLine:
    quiet = moment.type not in _MESSAGE_TYPES
    style = MARKS[moment.mark][1] if moment.mark in MARKS else MUTED * quiet
    named = [] if moment.gist and moment.type in _SELF_EVIDENT else [moment.type.replace("_", " ")]
    return visible(f"{moment.seq:>4} {': '.join(filter(None, [*named, moment.gist]))}"), style


class Timeline(Dialog[int]):
    AUTO_FOCUS = ""
    BINDINGS = [
        Binding("up,k", "step(-1)"),
        Binding("down,j", "step(1)"),
        Binding("left", "jump(-1, False)"),
        Binding("right", "jump(1, False)"),
        Binding("left_square_bracket", "jump(-1, True)"),
        Binding("right_square_bracket", "jump(1, True)"),
        Binding("home", "go(0)"),
        Binding("end", "go(-1)"),
        Binding("pageup", "read('page_up')"),
        Binding("pagedown,space", "read('page_down')"),
        Binding("tab", "view()"),
        *(Binding(str(number), f"view('{name}')") for number, name in enumerate(_VIEWS, 1)),
        Binding("f", "fork"),
        Binding("q", "leave"),
    ]

    def __init__(self, transport: Transport, tab: OpenTab) -> None:
        super().__init__()
        self._transport, self._tab = transport, tab
        self.moments: Sequence[TimelineEntry] = ()
        self.chart, self.detail, self._events = Chart(), Lines(id="detail"), Lines(id="events")
        self._views = Tabs(*(Tab(f"{n} {name.title()}", id=name) for n, name in enumerate(_VIEWS, 1)))
        self._views.can_focus = False
        self._wanted = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield Static(id="heading")
        yield self.chart
        yield Static(id="legend")
        with Horizontal():
            yield self._events
            with Vertical():
                yield self._views
                yield self.detail
        steps = ("↑↓", "Event"), ("←→", "Request"), ("[ ]", "Mark"), ("Tab", "View"), ("PgUp/Dn", "Read")
        yield Static(keys(*steps, ("F", "Fork"), ("Esc", "Back")), id="keys")

    def on_mount(self) -> None:
        self.run_worker(self._update_forever())

    async def _update_forever(self) -> None:
        """Loads one event's details at a time, however fast the user moves."""
        try:
            self.moments = await in_thread(self._transport.call, ReadTimeline(session=self._tab.session))
        except FAILURES as error:
            self.detail.show(list(wrapped(error_text(error), self.detail.size.width, "$text-error")))
            return
        self.chart.show(self.moments)
        self._events.show(await in_thread(lambda: [_listed(moment) for moment in self.moments]))
        self.call_after_refresh(self.action_go, -1)
        while await self._wanted.wait():
            await asyncio.sleep(_KEY_PAUSE)
            self._wanted.clear()
            view, width = self._views.active or "context", self.detail.size.width - 2
            self.detail.show(await in_thread(self._read, view, self.moments[self.chart.cursor], width))
            # What an event has just added is at the end of the context.
            (self.detail.scroll_end if view == "context" else self.detail.scroll_home)(animate=False)

    def _read(self, view: str, moment: TimelineEntry, width: int) -> list[StyledLine]:
        try:
            passages = list(_VIEWS[view](self._transport, self._tab.session, moment))
        except FAILURES as error:
            passages = [(error_text(error), "failure")]
        return [each for text, role in passages for each in wrapped(text, width, ROLE_STYLES[role])]

    def action_go(self, number: int) -> None:
        if not self.moments:
            return
        self.chart.cursor = number = number % len(self.moments)
        self.chart.refresh()
        self._events.point(number)
        moment = self.moments[number]
        clock = time.strftime("%H:%M:%S", time.localtime(moment.at))
        where = f"  event {moment.seq} of {len(self.moments)} · {moment.type} · {clock}"
        self.query_one("#heading", Static).update(line(self._tab.title, 28, "bold") + muted(where))
        present = {each.mark for each in self.moments}
        legend = [
            plain(s, f"bold {style}") + muted(f" {n}") for n, (s, style) in MARKS.items() if n in present
        ]
        size = plain(f"Context {fill(moment.tokens, moment.window)}")
        self.query_one("#legend", Static).update(Content("   ").join([size, *legend]))
        self._wanted.set()

    def action_step(self, by: int) -> None:
        self.action_go(max(0, min(self.chart.cursor + by, len(self.moments) - 1)))

    def action_jump(self, by: int, to_mark: bool) -> None:
        for number in range(self.chart.cursor + by, len(self.moments) if by > 0 else -1, by):
            moment = self.moments[number]
            if moment.mark in MARKS if to_mark else moment.type == "request_sent":
                self.action_go(number)
                return

    async def action_read(self, how: str) -> None:
        await self.detail.run_action(how)

    def action_view(self, name: str | None = None) -> None:
        if name:
            self._views.active = name
        else:
            self._views.action_next_tab()

    def action_fork(self) -> None:
        if not self.moments:
            return
        moment = self.moments[self.chart.cursor]
        if moment.safe_seq == moment.seq:
            self.finish(moment.seq)
            return
        why = f"Event {moment.seq} is inside a step. The last safe point before it is {moment.safe_seq}."
        choice = ChoiceDialog("Fork", why, {"fork": f"Fork from event {moment.safe_seq}"})
        self.app.push_screen(choice, lambda chosen: self.finish(moment.safe_seq) if chosen else None)

    @on(Tabs.TabActivated)
    @on(events.Resize)
    def _reload_detail(self) -> None:
        if self.moments:
            self._wanted.set()

    def on_chart_clicked(self, event: Chart.Clicked) -> None:
        self.action_go(event.number)

    def on_lines_clicked(self, event: Lines.Clicked) -> None:
        if event.lines is self._events and event.number < len(self.moments):
            self.action_go(event.number)
