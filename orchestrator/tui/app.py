"""`SegueApp` is the Textual application. It shows the workspace and routes its actions to handlers."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from rich.traceback import Traceback
from textual.app import App
from textual.notifications import SeverityLevel

from orchestrator.model.text import visible
from orchestrator.transport.protocol import Transport
from orchestrator.tui import handlers
from orchestrator.tui.actions import ACTIONS
from orchestrator.tui.handlers import messages, sharing
from orchestrator.tui.widgets.approval import ApprovalPrompt
from orchestrator.tui.widgets.composer import Composer
from orchestrator.tui.widgets.reply import ReplyText
from orchestrator.tui.workspace import WorkspaceScreen


class SegueApp(App[None]):
    TITLE = "Segue"
    CSS_PATH = "style.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-tiny"), (70, "-narrow"), (110, "-wide")]

    def __init__(self, transport: Transport, home: Path, session: str | None = None) -> None:
        """`home` is the directory with the user's settings."""
        super().__init__()
        self.workspace = WorkspaceScreen(transport, home, session)

    def get_default_screen(self) -> WorkspaceScreen:
        return self.workspace

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        """Shows a notification as plain text, because it may quote titles, paths and replies."""
        super().notify(visible(message), severity=severity, timeout=timeout, markup=False)

    def _handle(self, handler: Callable[..., Awaitable[None]], *arguments: object) -> None:
        self.workspace.attempt(partial(handler, self.workspace, *arguments))

    def on_workspace_screen_action_chosen(self, event: WorkspaceScreen.ActionChosen) -> None:
        self._handle(handlers.perform, event.name, event.state)

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        if tab := self.workspace.tab:
            self._handle(handlers.submit, tab, event.text)

    def on_approval_prompt_answered(self, event: ApprovalPrompt.Answered) -> None:
        self._handle(messages.answer, event.request, event.approved, event.text, event.always)

    def on_reply_text_link_clicked(self, event: ReplyText.LinkClicked) -> None:
        self._handle(sharing.offer_link, event.address)

    async def action_quit(self) -> None:
        self.workspace.perform("quit")

    def action_help_quit(self) -> None:
        """Handles Ctrl+C when no text is selected."""
        if self.screen is self.workspace and not ACTIONS["interrupt"].disabled_reason(
            self.workspace.state_for()
        ):
            self.workspace.perform("interrupt")
        else:
            self.notify("Ctrl+Q quits. Agents keep running.")

    def _fatal_error(self) -> None:
        """Textual's own report prints local variables, which may hold the environment's keys."""
        self.panic(Traceback(show_locals=False))
