"""This widget asks the user to approve a tool call, or to answer an agent's question."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.timer import Timer
from textual.widgets import Button, Input, Static

from orchestrator.display.approvals import SETTLE_SECONDS, approval_text
from orchestrator.display.content import plain
from orchestrator.tui.text import ROLE_STYLES, line
from orchestrator.tui.widgets.capped import CappedScroll
from orchestrator.verbs.workspace.overview import PendingApproval


class ApprovalPrompt(Vertical):
    """Accepts no letter as an answer, and no key at all until typing has paused for a moment."""

    @dataclass
    class Answered(Message):
        request: PendingApproval
        approved: bool
        text: str
        always: bool

    class Armed(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.request: PendingApproval | None = None
        self.armed = False
        self._timer: Timer | None = None
        self._rung: set[str] = set()
        self._body, self._others = CappedScroll(Static(id="asked"), can_focus=False), 0

    def compose(self) -> ComposeResult:
        yield self._body
        with Horizontal():
            yield Input(compact=True)
            yield Button("Allow ^Y", "success", id="allow", compact=True)
            yield Button("Always ^L", "warning", id="always", compact=True)
            yield Button("Deny ^R", "error", id="deny", compact=True)

    def on_mount(self) -> None:
        for name in ("virtual_size", "scroll_y"):
            self.watch(self._body, name, self.on_resize)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw_subtitle)

    def _draw_subtitle(self) -> None:
        """Says how many lines of the call are scrolled out of sight, and how many other calls wait."""
        hidden = round(self._body.max_scroll_y - self._body.scroll_y)
        notes = [f"{hidden} more line{'s' * (hidden > 1)}: PgDn"] * (hidden > 0)
        self.border_subtitle = " · ".join(notes + [f"{self._others} more waiting"] * (self._others > 0))

    def page(self, by: int) -> bool:
        """Scrolls by a page, and returns whether the position changed."""
        body, before = self._body, self._body.scroll_y
        if self.request:
            body.scroll_to(y=before + by * max(1, body.size.height - 1), animate=False, immediate=True)
        return body.scroll_y != before

    def show(self, requests: Sequence[PendingApproval]) -> None:
        request = requests[0] if requests else None
        self.display = request is not None
        self._others = len(requests) - 1
        self._draw_subtitle()
        changed, self.request = request != self.request, request
        if request is None or not changed:
            return
        box = self.query_one(Input)
        box.value, box.placeholder = "", "Your answer" if request.question else "Why not (optional)"
        self.query_one("#allow", Button).label = "Answer" if request.question else "Allow ^Y"
        self.query_one("#deny", Button).label = "Decline ^R" if request.question else "Deny ^R"
        self.query(Button).refresh(layout=True)
        shown = approval_text(request)
        self.query_one("#always").display = shown.always is not None
        self.border_title = line(shown.title)
        lines = (plain(text, ROLE_STYLES[role]) for text, role in shown.body)
        self.query_one("#asked", Static).update(Content("\n").join(lines))
        self._body.scroll_home(animate=False)
        self.settle()
        if request.id not in self._rung:
            self._rung.add(request.id)
            self.app.bell()

    def settle(self) -> None:
        """Hides the buttons, and restarts the delay before they appear."""
        self._arm(False)
        self.call_after_refresh(self._wait)

    def _wait(self) -> None:
        self._arm(False)
        self._timer = self.set_timer(SETTLE_SECONDS, lambda: self._arm(True))

    def _arm(self, armed: bool) -> None:
        if self._timer:
            self._timer.stop()
        self.armed = self.query_one(Horizontal).visible = armed
        if armed:
            self.post_message(self.Armed())

    def answer(self, approved: bool, always: bool = False) -> None:
        box, request = self.query_one(Input), self.request
        if request is None or not self.armed:
            self.settle()
        elif request.question and approved and not box.value.strip():
            box.focus()
        elif approved and not request.question and box.value.strip():
            self.notify("Only a denial takes a reason. Clear it to allow the call.", severity="warning")
        elif always and request.rule is None:
            self.notify("This one has to be answered each time.", severity="warning")
        else:
            self.settle()
            self.post_message(self.Answered(request, approved, box.value.strip(), always))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        self.answer(event.button.id != "deny", always=event.button.id == "always")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.request and event.value.strip():
            self.answer(self.request.question)
