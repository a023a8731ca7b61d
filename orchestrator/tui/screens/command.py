"""This dialog runs the user's `!command`, and shows its output as it comes. Closing it stops the command."""

from contextlib import suppress

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.widgets import Static

from orchestrator.display.content import plain
from orchestrator.model.text import one_line
from orchestrator.system.threads import in_thread
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES
from orchestrator.tui.screens.dialog import Dialog, Frame
from orchestrator.verbs.run.user_commands import CommandPrinted, RunCommand
from orchestrator.verbs.verb import Update

_SHOWN = 50_000


class _Closed(Exception):
    """Ends the verb, and with it the command."""


class CommandDialog(Dialog[None]):
    def __init__(self, transport: Transport, verb: RunCommand) -> None:
        super().__init__()
        self._transport, self._verb = transport, verb
        self._printed, self._drawn, self._wanted = "", "", True

    def compose(self) -> ComposeResult:
        with Frame(f"!{one_line(self._verb.command, 60)}", "Esc stops it and closes"):
            with VerticalScroll():
                yield Static(id="printed")
            yield Static(classes="problem")

    def on_mount(self) -> None:
        self.query_one(VerticalScroll).anchor()
        self.set_interval(0.1, self._draw)
        self.run_worker(self._run())

    def on_unmount(self) -> None:
        self._wanted = False

    def _observe(self, update: Update) -> None:
        if isinstance(update, CommandPrinted):
            self._printed = (self._printed + update.text)[-_SHOWN:]
        elif not self._wanted:
            raise _Closed

    async def _run(self) -> None:
        try:
            with suppress(_Closed):
                status = await in_thread(self._transport.call, self._verb, self._observe)
                self._printed = f"{self._printed.rstrip()}\n[exit status {status}]".lstrip("\n")
        except FAILURES as error:
            self.complain(error)

    def _draw(self) -> None:
        if self._drawn != self._printed:
            self._drawn = self._printed
            self.query_one("#printed", Static).update(plain(self._drawn))
