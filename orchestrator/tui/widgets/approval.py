"""The prompt for a tool call or a question that waits."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Button, Input, Static

from orchestrator.model.items import Call
from orchestrator.tui.calls import describe
from orchestrator.tui.widgets.capped import CappedScroll
from orchestrator.tui.words import line, muted, plain
from orchestrator.verbs.overview import Asking


class Approval(Vertical):
    """No letter answers it, so that words meant for the input box can never allow a call."""

    @dataclass
    class Answered(Message):
        request: Asking
        approved: bool
        text: str

    def __init__(self) -> None:
        super().__init__()
        self.request: Asking | None = None
        self._body, self._others = CappedScroll(Static(id="asked"), can_focus=False), 0

    def compose(self) -> ComposeResult:
        yield self._body
        with Horizontal():
            yield Input(compact=True)
            yield Button("Allow ^Y", "success", id="allow", compact=True)
            yield Button("Deny ^R", "error", id="deny", compact=True)

    def on_mount(self) -> None:
        for name in ("virtual_size", "scroll_y"):
            self.watch(self._body, name, self.on_resize)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw_subtitle)

    def _draw_subtitle(self) -> None:
        """The end of a call must not be out of sight without a word."""
        hidden = round(self._body.max_scroll_y - self._body.scroll_y)
        notes = [f"{hidden} more line{'s' * (hidden > 1)}: PgDn"] * (hidden > 0)
        self.border_subtitle = " · ".join(notes + [f"{self._others} more waiting"] * (self._others > 0))

    def page(self, by: int) -> bool:
        """Whether there was anywhere to go."""
        body, before = self._body, self._body.scroll_y
        if self.request:
            body.scroll_to(y=before + by * max(1, body.size.height - 1), animate=False, immediate=True)
        return body.scroll_y != before

    def show(self, requests: Sequence[Asking]) -> None:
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
        if request.question:
            self.border_title, body = line(f"{request.agent} asks"), plain(request.reason)
        else:
            self.border_title = line(f"{request.agent} wants to run {request.tool}")
            call = describe(Call(id="", name=request.tool, arguments=request.arguments))
            body = Content("\n").join(filter(None, (call, muted(request.reason))))
        self.query_one("#asked", Static).update(body)
        self._body.scroll_home(animate=False)

    def answer(self, approved: bool) -> None:
        box, request = self.query_one(Input), self.request
        if request and request.question and approved and not box.value.strip():
            box.focus()
        elif request:
            self.post_message(self.Answered(request, approved, box.value.strip()))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        self.answer(event.button.id == "allow")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.request and event.value.strip():
            self.answer(self.request.question)
