"""These dialogs merge a session's context into another session, or send it to another agent."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Button, Input, Static, TabbedContent, TabPane

from orchestrator.agent_file.load import load_agent_file
from orchestrator.client.files import agent_file
from orchestrator.display.content import muted, plain
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES
from orchestrator.tui.screens.dialog import Dialog, Frame, TickBox
from orchestrator.tui.text import line, short_path, status_label
from orchestrator.tui.widgets.finder import Finder, FinderItem
from orchestrator.verbs.context import moves
from orchestrator.verbs.context.moves import MoveResult
from orchestrator.verbs.workspace.overview import Overview
from orchestrator.verbs.workspace.tabs import OpenTab

_TOOLS = {"claude-code": "Claude Code", "codex": "Codex"}
_TYPING_PAUSE = 0.15


class MoveDialog(Dialog[MoveResult]):
    """Previews token counts with a dry run, for the current target and cleaning setting."""

    AUTO_FOCUS = "Finder Input"
    BINDINGS = [Binding("ctrl+p", "pane", priority=True), Binding("ctrl+l", "clean", priority=True)]
    HEADING: ClassVar[str]
    BUTTON: ClassVar[str]
    PASTE: ClassVar[str]
    CLEAN: ClassVar[bool]

    def __init__(self, transport: Transport, overview: Overview, source: OpenTab) -> None:
        super().__init__()
        self.transport, self._overview, self.source = transport, overview, source
        self._finder = Finder(list(self.choices()), "Search by title, agent or directory")
        self._pasted = Input(placeholder=self.PASTE, id="pasted", compact=True)
        self._clean = TickBox("Clean context", self.CLEAN)
        self._preview = Static(classes="problem")
        self._moving = False

    def move(self, target: str, clean: bool, dry_run: bool) -> MoveResult:
        raise NotImplementedError

    def choices(self) -> Iterator[FinderItem]:
        others = [each for each in self._overview.tabs if each.session != self.source.session]
        counts = Counter(each.info.agent for each in others)
        for each in others:
            info, many = each.info, counts[each.info.agent]
            path = short_path(info.cwd, self.transport.env.get("HOME"), 26)
            status = status_label(self._overview.status(info)).truncate(9, pad=True)
            group = f"{info.agent or 'imported'} · {many} tab{'s' * (many > 1)}"
            aside = muted(f"{path}  ") + status
            yield FinderItem(each.session, line(each.title), aside, f"{info.session} {info.cwd}", group)

    def compose(self) -> ComposeResult:
        keys = "^P list or id · ^L cleaning · Enter confirms · Esc cancels"
        with Frame(self.HEADING.format(line(self.source.title, 40).plain), keys):
            with TabbedContent():
                yield TabPane("Open Tabs", self._finder, id="listed")
                yield TabPane("Paste ID", self._pasted, id="paste")
            yield self._preview
            with Horizontal(classes="buttons"):
                yield self._clean
                yield Button(self.BUTTON, "primary", compact=True)

    @property
    def _target(self) -> str | None:
        pasting = self.query_one(TabbedContent).active == "paste"
        return self._pasted.value.strip() if pasting else self._finder.pointed

    def action_pane(self) -> None:
        panes = self.query_one(TabbedContent)
        self.set_focus(None)
        panes.active = "listed" if panes.active == "paste" else "paste"

    def action_clean(self) -> None:
        self._clean.toggle()

    def on_tabbed_content_tab_activated(self, event: TabbedContent.TabActivated) -> None:
        event.pane.query_one(Input).focus()
        self._changed()

    def on_finder_picked(self, event: Finder.Picked) -> None:
        # A click only selects, so that the user can read the preview first.
        if not event.clicked:
            self._accept()

    @on(Finder.Pointed)
    @on(TickBox.Changed)
    @on(Input.Changed)
    def _changed(self) -> None:
        if not self._moving:
            self._preview.update(muted("Counting…" if self._target else "Choose a target."))
            self._load_preview()

    @work(exclusive=True)
    async def _load_preview(self) -> None:
        await asyncio.sleep(_TYPING_PAUSE)
        if target := self._target:
            clean = self._clean.value
            try:
                self._preview.update(_figures(await in_thread(self.move, target, clean, True), clean))
            except FAILURES as error:
                self.complain(error)

    @on(Input.Submitted)
    @on(Button.Pressed)
    def _accept(self) -> None:
        if (target := self._target) and not self._moving:
            self._moving = True
            self._preview.update(muted("Working…"))
            self._carry_out(target)

    @work(exclusive=True)
    async def _carry_out(self, target: str) -> None:
        try:
            self.finish(await in_thread(self.move, target, self._clean.value, False))
        except FAILURES as error:
            self._moving = False
            self.complain(error)


def _figures(moved: MoveResult, clean: bool) -> Content:
    if moved.tokens_before == moved.tokens_after:
        sizes = plain(f"{moved.tokens_after:,} tokens", "bold")
        sizes += muted(", with nothing to clean" if clean else ", without cleaning")
    else:
        steps = " and ".join(["cleaning"] * clean + ["compacting to fit"] * moved.compacted)
        sizes = plain(f"{moved.tokens_before:,} → {moved.tokens_after:,} tokens", "bold")
        sizes += muted(f" before and after {steps or 'the move'}")
    notes = [muted(text) for text in (moved.cleaned, *moved.losses) if text]
    return Content("\n").join([sizes, *(plain(text, "$text-warning") for text in moved.warnings), *notes])


class MergeDialog(MoveDialog):
    HEADING, BUTTON, PASTE, CLEAN = "Merge “{}” into", "Merge Into", "A session's id or title", False

    def move(self, target: str, clean: bool, dry_run: bool) -> MoveResult:
        return self.transport.call(
            moves.Merge(session=self.source.session, target=target, clean=clean, dry_run=dry_run)
        )


class SendDialog(MoveDialog):
    HEADING, BUTTON, CLEAN = "Send “{}” to", "Send to Session", True
    PASTE = "A session's id or title, or an agent file as FILE or FILE:AGENT"

    def choices(self) -> Iterator[FinderItem]:
        yield from super().choices()
        for name, label in _TOOLS.items():
            yield FinderItem(name, plain(label), muted("a session that it can resume"), group="Other tools")

    def move(self, target: str, clean: bool, dry_run: bool) -> MoveResult:
        how: dict[str, Any] = {"session": self.source.session, "clean": clean, "dry_run": dry_run}
        if target in _TOOLS:
            return self.transport.call(moves.TransferToNative(format=target, **how))
        if named := agent_file(target):
            team = load_agent_file(named[0], env=self.transport.env).team
            return self.transport.call(moves.TransferToAgent(team=team, agent=named[1], **how))
        return self.transport.call(moves.TransferToSession(target=target, detach="if_busy", **how))
