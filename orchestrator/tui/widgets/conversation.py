"""This widget shows a session's conversation, follows new events, and loads earlier pages on scrolling."""

import asyncio
from collections.abc import Sequence
from typing import assert_never

from textual.containers import VerticalScroll
from textual.message import Message as Signal
from textual.widget import Widget
from textual.widgets import Static

from orchestrator.display import events as d
from orchestrator.display.content import muted, plain
from orchestrator.display.projection import Projection
from orchestrator.model.items import Message, Reply
from orchestrator.system.threads import in_thread
from orchestrator.transcripts.contract import Marker
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES, error_text
from orchestrator.tui.text import clipped
from orchestrator.tui.widgets.reply import ReplyText
from orchestrator.tui.widgets.rows import CallRow, FoldedRow, widgets
from orchestrator.verbs.read.conversation import ReadLog
from orchestrator.verbs.read.pages import EventRange, ReadPage, Row
from orchestrator.verbs.run.follow import Happened

_MOST_ROWS = 150
_MOST_EVENTS = 300
"""Past either limit, a view that is scrolled to the end reloads just the last page."""
_RECENT_EVENTS = 64
"""This many events are projected when a page is loaded, to learn what the session is doing."""


def _row(event: d.DisplayEvent) -> Row | None:
    match event:
        case Message() | Reply() | Marker():
            return event
        case d.CallFinished():
            return event.result
        case d.TurnStopped():
            return event.marker
        # The rest is drawn from the projection's `draft`, `activity` and `tail`, or is a part of a row.
        case (
            d.TextAdded()
            | d.ThinkingAdded()
            | d.TextDiscarded()
            | d.CallRequested()
            | d.CallStarted()
            | d.CallOutput()
            | d.TodosChanged()
            | d.SubAgentStarted()
            | d.CompactionStage()
            | d.Retrying()
        ):
            return None
        case _:
            assert_never(event)


class ConversationView(VerticalScroll):
    class Advanced(Signal):
        pass

    def __init__(self, transport: Transport, session: str, projection: Projection) -> None:
        super().__init__()
        self._transport, self.session, self.projection = transport, session, projection
        self.seq = 0
        """The last event that is on screen."""
        self._earlier: list[EventRange] = []
        self._waiting: dict[str, CallRow] = {}
        self._draft: ReplyText | None = None
        self._known_seq = 0
        self._news = asyncio.Event()

    def on_mount(self) -> None:
        self.run_worker(self._update_forever())

    def wake(self, seq: int = 0) -> None:
        """Signals that there is new text, or that the session has reached event `seq`."""
        self._known_seq = max(self._known_seq, seq)
        self._news.set()

    def page(self, by: int) -> bool:
        """Scrolls by a page, and returns whether the position changed. At the end it follows new rows."""
        before = max(0, self.scroll_y)
        wanted = max(0, before + by * max(1, self.size.height - 2))
        if wanted < self.max_scroll_y:
            self.scroll_to(y=wanted, animate=False, immediate=True)
        else:
            self.anchor()
        return min(wanted, self.max_scroll_y) != before

    def on_folded_row_moved(self, event: FoldedRow.Moved) -> None:
        """Keeps the clicked row in view. Following the end would show a long result's last lines instead."""
        if (top := event.fold.virtual_region.y) < self.scroll_y:
            self.scroll_to(y=top, animate=False, immediate=True)
        elif self.scroll_y >= self.max_scroll_y:
            self.anchor()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if new_value < old_value:
            self._news.set()

    async def _update_forever(self) -> None:
        """Mounts all rows from this one task, so that they cannot be out of order."""
        try:
            await self._show_latest()
            while True:
                await self._show_new()
                await self._show_draft()
                await self._show_earlier()
                await self._news.wait()
                self._news.clear()
        except FAILURES as error:
            await self.mount(Static(plain(error_text(error), "$text-error"), classes="marker"))

    async def _laid_out(self) -> None:
        done = asyncio.Event()
        if self.call_after_refresh(done.set):
            await done.wait()

    def _built(self, rows: Sequence[Row], waiting: dict[str, CallRow]) -> list[Widget]:
        return [widget for row in rows for widget in widgets(row, waiting)]

    async def _read(self, after: int, count: int) -> list[Happened]:
        log = await in_thread(self._transport.call, ReadLog(session=self.session, after=after, limit=count))
        return log.events

    async def _show_latest(self) -> None:
        page = await in_thread(self._transport.call, ReadPage(session=self.session))
        count = min(page.seq, _RECENT_EVENTS)
        for update in await self._read(page.seq - count, count):
            self.projection.apply(update)
        rows, self._earlier = page.rows, page.earlier
        self._waiting, self._draft = {}, None
        async with self.batch():
            await self.remove_children()
            await self.mount_all(self._built(rows, self._waiting))
            if not rows:
                await self.mount(Static(muted("Say what you want done."), classes="marker empty"))
            self.anchor()
        await self._laid_out()
        self._reach(page.seq)

    def _reach(self, seq: int) -> None:
        self.seq = seq
        self.post_message(self.Advanced())

    async def _show_new(self) -> None:
        while (behind := self._known_seq - self.seq) > 0:
            if self.is_vertical_scroll_end and (behind > _MOST_EVENTS or len(self.children) > _MOST_ROWS):
                await self._show_latest()
                continue
            if not (updates := await self._read(self.seq, min(behind, _MOST_EVENTS))):
                return
            rows = [
                row for update in updates for event in self.projection.apply(update) if (row := _row(event))
            ]
            async with self.batch():
                if rows:
                    await self.remove_children(".empty")
                await self.mount_all(self._built(rows, self._waiting), before=self._draft)
                await self._show_draft()
            self._reach(updates[-1].seq)

    async def _show_draft(self) -> None:
        text = clipped(self.projection.draft)
        if text and self._draft:
            self._draft.show(text)
        elif text:
            self._draft = ReplyText(text)
            await self.mount(self._draft)
        elif self._draft:
            await self._draft.remove()
            self._draft = None

    async def _show_earlier(self) -> None:
        while self._earlier and self.size.height and self.scroll_y < 3:
            page = await in_thread(
                self._transport.call, ReadPage(session=self.session, earlier=self._earlier)
            )
            rows, self._earlier = page.rows, page.earlier
            # Rows that do not fill the view sit at its bottom, with a negative scroll position.
            from_end = self.max_scroll_y - max(0, self.scroll_y)
            async with self.batch():
                await self.mount_all(self._built(rows, {}), before=0)
            await self._laid_out()
            # What was on screen stays where it was.
            if from_end > 0:
                self.scroll_to(y=self.max_scroll_y - from_end, animate=False, immediate=True)
            else:
                self.anchor()
