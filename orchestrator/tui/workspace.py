"""This module is the workspace's main screen: tabs, a conversation, the input box and the sidebar."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Button, Input, OptionList, Static

from orchestrator.config.settings import Settings
from orchestrator.display.projection import Projection
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport, Verb
from orchestrator.tui import status
from orchestrator.tui.actions import ACTIONS, ActionState
from orchestrator.tui.drafts import Drafts, load_drafts, save_drafts
from orchestrator.tui.errors import FAILURES, error_text
from orchestrator.tui.watcher import OverviewRead, ProblemChanged, SettingsRead, TextStreamed, Watcher
from orchestrator.tui.widgets.approval import ApprovalPrompt
from orchestrator.tui.widgets.banner import Banner
from orchestrator.tui.widgets.composer import Composer
from orchestrator.tui.widgets.conversation import ConversationView
from orchestrator.tui.widgets.sidebar import Sidebar
from orchestrator.tui.widgets.tab_bar import TabBar, TabLabel
from orchestrator.verbs.run.follow import Wrote
from orchestrator.verbs.verb import Observer
from orchestrator.verbs.workspace import tabs
from orchestrator.verbs.workspace.overview import Overview
from orchestrator.verbs.workspace.tabs import OpenTab

R = TypeVar("R")
_DOUBLE_PRESS = 0.4


class WorkspaceScreen(Screen[None]):
    """Draws the state and reads keys. It posts actions as messages, which the app passes to `handlers`."""

    @dataclass
    class ActionChosen(Message):
        name: str
        state: ActionState

    AUTO_FOCUS = "Composer"
    BINDINGS = [
        *(
            Binding(",".join(action.keys), f"perform('{name}')", priority=True)
            for name, action in ACTIONS.items()
            if action.keys
        ),
        Binding("pageup", "page(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("ctrl+end", "follow", priority=True),
    ]

    def __init__(self, transport: Transport, home: Path, first: str | None) -> None:
        super().__init__()
        self.transport, self.home = transport, home
        self.overview, self.settings = Overview(), Settings()
        self.session: str | None = None
        self.conversation: ConversationView | None = None
        self.unread_only = False
        self.continuing: dict[str, str] = {}
        """The stage of each compaction into a new tab, by its source."""
        self.sending = asyncio.Lock()
        """Ensures that messages are sent in the order typed, and before the workspace exits."""
        self._saved = load_drafts(home)
        self.drafts: dict[str | None, str] = dict(self._saved.drafts.items())
        self.composer, self.approval, self.tab_bar = Composer(), ApprovalPrompt(), TabBar()
        self.sidebar, self._banner = Sidebar(transport.env.get("HOME")), Banner()
        self._first, self._watcher = first, Watcher(transport, home, self.post_message)
        self._projections = defaultdict[str, Projection](Projection)
        self._marked_read: dict[str, int] = {}
        self._surveys, self._problem, self._resumed = 0, "", 0.0

    def compose(self) -> ComposeResult:
        yield self.tab_bar
        yield Static(status.WELCOME, id="welcome")
        with Horizontal(id="body"):
            with Vertical(id="talk"):
                yield Container(id="conversation")
                yield Static(id="activity")
                yield self.approval
                yield self.composer
                yield self._banner
            yield self.sidebar
        yield Static(id="keys")

    def on_mount(self) -> None:
        self._watcher.start()
        self.set_interval(1, self._save)
        if first := self._first:
            self.attempt(partial(self.open, first))

    def on_resize(self, event: events.Resize) -> None:
        self.query_one("#keys", Static).update(status.hints(event.size.width - 2))

    def on_unmount(self) -> None:
        self._watcher.stop()
        self._save()

    def _save(self) -> None:
        drafts = self.drafts | {self.session: self.composer.text}
        now = Drafts(
            front=self.session, drafts={name: text for name, text in drafts.items() if name and text}
        )
        if self.session and now != self._saved:
            save_drafts(self.home, self._saved, now)
            self._saved = now

    @property
    def tab(self) -> OpenTab | None:
        return self.overview.tab(self.session)

    @property
    def visible_tabs(self) -> list[OpenTab]:
        return [
            t for t in self.overview.tabs if t.unread or not self.unread_only or t.session == self.session
        ]

    def state_for(self, session: str | None = None) -> ActionState:
        visible = tuple(each.session for each in self.visible_tabs) if self.unread_only else None
        return ActionState(self.overview, self.overview.tab(session or self.session), visible)

    async def call(self, verb: Verb[R], observer: Observer | None = None) -> R:
        return await in_thread(self.transport.call, verb, observer)

    def attempt(self, work: Callable[[], Awaitable[object]]) -> None:
        """Runs `work` in the background, and shows a failure as a notification."""

        async def guarded() -> None:
            try:
                await work()
            except FAILURES as error:
                self.notify(error_text(error), severity="error", timeout=10)

        self.run_worker(guarded())

    def perform(self, name: str, session: str | None = None) -> None:
        state = self.state_for(session)
        if reason := ACTIONS[name].disabled_reason(state):
            self.notify(reason, severity="warning", timeout=3)
        else:
            self.post_message(self.ActionChosen(name, state))

    def action_perform(self, name: str) -> None:
        if name == "interrupt" and (
            not self._means_interrupt or ACTIONS[name].disabled_reason(self.state_for())
        ):
            self.composer.focus()
        else:
            self.perform(name)

    @property
    def _means_interrupt(self) -> bool:
        """Esc also closes dialogs and rows, and an extra press there should not interrupt the agent."""
        return self.focused is self.composer and time.monotonic() - self._resumed > _DOUBLE_PRESS

    def on_screen_resume(self) -> None:
        self._resumed = time.monotonic() if self.session else 0
        if self.approval.request:  # A dialog may have covered it.
            self.approval.settle()

    def action_page(self, by: int) -> None:
        """Scrolls the conversation and the approval prompt as if they were one page."""
        if self.conversation:
            first, second = (self.conversation.page, self.approval.page)[::by]
            if not first(by):
                second(by)

    def action_follow(self) -> None:
        if self.conversation:
            self.conversation.anchor()

    async def refresh_overview(self) -> None:
        self.on_overview_read(await in_thread(self._watcher.survey))

    async def open(self, session: str, continuing: str | None = None) -> None:
        """Shows a session, opening a tab if needed, and moves the draft from the session `continuing`."""
        await self.refresh_overview()
        if not self.overview.tab(session):
            await self.call(tabs.AddTab(session=session))
            await self.refresh_overview()
        if continuing and continuing == self.session and self.overview.tab(session):
            self.drafts[session], self.composer.text = self.composer.text, ""
        self.select(session)

    def select(self, session: str | None) -> None:
        if session == self.session or (session and not self.overview.tab(session)):
            return
        self._report_read(leaving=True)
        self.drafts[self.session] = self.composer.text
        self.session = self._watcher.session = session
        self.composer.fill(self.drafts.pop(session, ""))
        if self.conversation:
            self.conversation.display = False
            self.conversation.remove()
        self.conversation = None
        if tab := self.tab:
            self.conversation = ConversationView(self.transport, tab.session, self._projections[tab.session])
            self.query_one("#conversation").mount(self.conversation)
            if tab.tab.marked:
                self.attempt(partial(self.call, tabs.MarkTab(session=tab.session, unread=False)))
            self.attempt(self.refresh_overview)
        self.draw()
        self.composer.focus()

    def _report_read(self, leaving: bool = False) -> None:
        """Marks output as read once the turn stops, so that watching does not write an event per step."""
        tab, shown = self.tab, self.conversation
        if not (tab and shown) or (tab.info.status == "running" and not leaving):
            return
        seen = min(shown.seq, tab.info.output_seq)
        known = max(tab.tab.read_seq, self._marked_read.get(tab.session, 0))
        # Marking a tab as read must not start an engine that the user has stopped.
        if seen > known and not self.overview.stopped:
            self._marked_read[tab.session] = seen
            self.attempt(partial(self.call, tabs.MarkTab(session=tab.session, read=seen)))

    def on_overview_read(self, event: OverviewRead) -> None:
        if event.number <= self._surveys:
            return
        before, self._surveys, self.overview = self.overview.tabs, event.number, event.overview
        if self.overview.tabs and not self.tab and not (self._first and not self.session and not before):
            order = [each.session for each in before]
            at = order.index(self.session) if self.session in order else len(order)
            near = filter(self.overview.tab, [*order[at:], *reversed(order[:at]), self._saved.front])
            self.select(next(near, max(self.overview.tabs, key=lambda each: each.info.updated).session))
        elif not self.tab:
            self.select(None)
        self.draw()

    def draw(self) -> None:
        overview, tab = self.overview, self.tab
        self.set_class(not overview.tabs, "-empty").set_class(tab is not None, "-showing")
        self.tab_bar.show([self._label(each) for each in self.visible_tabs], self.unread_only)
        if tab is None or self.conversation is None:
            return
        self.conversation.wake(tab.info.seq)
        self.sidebar.show(overview, tab.info)
        self._banner.show(self.settings, tab.info, self.continuing.get(tab.session))
        self._draw_approval()
        self._draw_activity()
        self._report_read()

    def _label(self, tab: OpenTab) -> TabLabel:
        shown = tab.session == self.session
        unread = tab.tab.marked if shown else tab.unread
        return TabLabel(
            tab.session, tab.title, self.overview.status(tab.info), tab.tab.starred, unread, shown
        )

    def _draw_approval(self) -> None:
        before, focused = self.approval.request, self.approval.has_focus_within
        self.approval.show(self.overview.requests_for(self.session))
        if focused and self.approval.request != before:
            self.composer.focus()

    def on_approval_prompt_armed(self) -> None:
        if (request := self.approval.request) and request.question and not self.composer.text:
            self.approval.query_one(Input).focus()

    def _draw_activity(self) -> None:
        if self.tab and self.conversation:
            lines = status.commands(self.composer.text) or status.activity(
                self.overview, self.tab.info, self.conversation.projection, self._problem
            )
            activity = self.query_one("#activity", Static)
            activity.update(Content("\n").join(lines))
            activity.display = bool(lines)

    def on_text_streamed(self, event: TextStreamed) -> None:
        for delta in event.deltas:
            # A tab in the background reads no events, so it could never drop the output of finished calls.
            if isinstance(delta, Wrote) or delta.session == self.session:
                self._projections[delta.session].apply(delta)
        if self.conversation:
            self.conversation.wake()
            self._draw_activity()

    def on_settings_read(self, event: SettingsRead) -> None:
        self.settings = event.settings
        if self.settings.theme in self.app.available_themes:
            self.app.theme = self.settings.theme
        else:
            self.notify(f"There is no theme `{self.settings.theme}`. F12 lists them.", severity="warning")
        self.draw()

    def on_problem_changed(self, event: ProblemChanged) -> None:
        self._problem = event.text
        self._draw_activity()
        if event.text and not self.tab:
            self.notify(event.text, severity="error", timeout=30)

    def on_conversation_view_advanced(self) -> None:
        self._draw_activity()
        self._report_read()

    def on_text_area_changed(self) -> None:
        if self.approval.request and not self.approval.armed:
            self.approval.settle()
        self._draw_activity()

    def on_key(self, event: events.Key) -> None:
        """Sends typing to the input box, whichever widget has the focus."""
        if self.tab and event.is_printable and event.character and event.key != "space":
            self.composer.focus().insert(event.character)

    def on_paste(self, event: events.Paste) -> None:
        if self.tab and not isinstance(self.focused, Composer | Input):
            self.composer.focus().insert(event.text)

    def on_tab_bar_chosen(self, event: TabBar.Chosen) -> None:
        self.perform(event.action, event.session) if event.action else self.select(event.session)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.composer.focus()
        self.post_message(self.ActionChosen("compact", self.state_for()))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.attempt(partial(self.open, event.option.id or ""))
