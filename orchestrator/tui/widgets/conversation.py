"""A session's conversation: its last page at first, what comes next, and earlier pages on demand."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from textual.containers import VerticalScroll
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from orchestrator.system.threads import in_thread
from orchestrator.tui.history import Progress, advance, latest
from orchestrator.tui.text import clipped, muted, plain
from orchestrator.tui.threads import FAILURES, explained
from orchestrator.tui.widgets.reply import ReplyText
from orchestrator.tui.widgets.rows import CallRow, Fold, widgets
from orchestrator.verbs.read.pages import ReadPage, Row, Stretch
from orchestrator.verbs.run.follow import Wrote
from orchestrator.verbs.verb import Transport

_MOST_ROWS = 150
_MOST_EVENTS = 300
"""Past either, a reader who is at the end gets the last page afresh."""


@dataclass(frozen=True)
class Typing:
    """A reply as far as it has come."""

    request: int
    text: str
    end: int


def typed(before: Typing | None, delta: Wrote) -> Typing:
    if before and before.request > delta.request:
        return before
    end = delta.offset + len(delta.text)
    if before is None or before.request != delta.request:
        before = Typing(delta.request, "", 0)
    if delta.offset > before.end:
        return Typing(delta.request, f"{before.text}… {delta.text}", end)
    return Typing(delta.request, before.text + delta.text[before.end - delta.offset :], max(end, before.end))


class ConversationView(VerticalScroll):
    class Advanced(Message):
        pass

    def __init__(self, transport: Transport, session: str, typing: Mapping[str, Typing]) -> None:
        super().__init__()
        self.session, self.progress = session, Progress()
        self._transport, self._typing = transport, typing
        self._earlier: list[Stretch] = []
        self._waiting: dict[str, CallRow] = {}
        self._streamed: tuple[ReplyText, Typing] | None = None
        self._known_seq = 0
        self._news = asyncio.Event()

    def on_mount(self) -> None:
        self.run_worker(self._keep_up())

    def nudge(self, seq: int = 0) -> None:
        """There is new text, or the session has reached event `seq`."""
        self._known_seq = max(self._known_seq, seq)
        self._news.set()

    def page(self, by: int) -> bool:
        """Whether there was anywhere to go. Reaching the end follows it again."""
        before = max(0, self.scroll_y)
        wanted = max(0, before + by * max(1, self.size.height - 2))
        if wanted < self.max_scroll_y:
            self.scroll_to(y=wanted, animate=False, immediate=True)
        else:
            self.anchor()
        return min(wanted, self.max_scroll_y) != before

    def on_fold_moved(self, event: Fold.Moved) -> None:
        """Following the end would show a long result's last lines in place of the row that was clicked."""
        if (top := event.fold.virtual_region.y) < self.scroll_y:
            self.scroll_to(y=top, animate=False, immediate=True)
        elif self.scroll_y >= self.max_scroll_y:
            self.anchor()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if new_value < old_value:
            self._news.set()

    async def _keep_up(self) -> None:
        """The only writer of the rows, so that they cannot be mounted out of order."""
        try:
            await self._show_latest()
            while True:
                await self._show_new()
                await self._show_typing()
                await self._show_earlier()
                await self._news.wait()
                self._news.clear()
        except FAILURES as error:
            await self.mount(Static(plain(explained(error), "$text-error"), classes="marker"))

    async def _laid_out(self) -> None:
        done = asyncio.Event()
        if self.call_after_refresh(done.set):
            await done.wait()

    def _built(self, rows: Sequence[Row], waiting: dict[str, CallRow]) -> list[Widget]:
        return [widget for row in rows for widget in widgets(row, waiting)]

    async def _show_latest(self) -> None:
        page, progress = await in_thread(latest, self._transport, self.session)
        rows, self._earlier = page.rows, page.earlier
        self._waiting, self._streamed = {}, None
        async with self.batch():
            await self.remove_children()
            await self.mount_all(self._built(rows, self._waiting))
            if not rows:
                await self.mount(Static(muted("Say what you want done."), classes="marker empty"))
            self.anchor()
        await self._laid_out()
        self._reach(progress)

    def _reach(self, progress: Progress) -> None:
        self.progress = progress
        self.post_message(self.Advanced())

    async def _show_new(self) -> None:
        while (behind := self._known_seq - self.progress.seq) > 0:
            if self.is_vertical_scroll_end and (behind > _MOST_EVENTS or len(self.children) > _MOST_ROWS):
                await self._show_latest()
                continue
            progress, rows = await in_thread(
                advance, self._transport, self.session, self.progress, min(behind, _MOST_EVENTS)
            )
            if progress.seq == self.progress.seq:
                return
            async with self.batch():
                if rows:
                    await self.remove_children(".empty")
                if self._streamed and self._streamed[1].request <= progress.answered:
                    await self._streamed[0].remove()
                    self._streamed = None
                await self.mount_all(
                    self._built(rows, self._waiting), before=self._streamed and self._streamed[0]
                )
            self._reach(progress)

    async def _show_typing(self) -> None:
        now = self._typing.get(self.session)
        if now is None or now.request <= self.progress.answered:
            return
        if self._streamed:
            prose = self._streamed[0]
            prose.show(clipped(now.text))
        else:
            await self.mount(prose := ReplyText(clipped(now.text)))
        self._streamed = prose, now

    async def _show_earlier(self) -> None:
        while self._earlier and self.size.height and self.scroll_y < 3:
            page = await in_thread(
                self._transport.call, ReadPage(session=self.session, earlier=self._earlier)
            )
            rows, self._earlier = page.rows, page.earlier
            # Rows that do not fill the view are held at its foot by a negative position.
            from_end = self.max_scroll_y - max(0, self.scroll_y)
            async with self.batch():
                await self.mount_all(self._built(rows, {}), before=0)
            await self._laid_out()
            # What was on screen stays where it was.
            if from_end > 0:
                self.scroll_to(y=self.max_scroll_y - from_end, animate=False, immediate=True)
            else:
                self.anchor()
