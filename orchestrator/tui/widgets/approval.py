"""The prompt for a tool call or a question that waits."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widgets import Button, Input, Static

from orchestrator.context.items import Call
from orchestrator.tui.overview import Request
from orchestrator.tui.widgets.rows import describe
from orchestrator.tui.words import line, muted, plain


class Approval(Vertical):
    """No letter answers it, so that words meant for the input box can never allow a call."""

    @dataclass
    class Answered(Message):
        request: Request
        approved: bool
        text: str

    request: Request | None = None

    def compose(self) -> ComposeResult:
        with VerticalScroll():
            yield Static(id="asked")
        with Horizontal():
            yield Input(compact=True)
            yield Button("Allow ^Y", "success", id="allow", compact=True)
            yield Button("Deny ^R", "error", id="deny", compact=True)

    def show(self, requests: Sequence[Request]) -> None:
        request = requests[0] if requests else None
        self.display = request is not None
        self.border_subtitle = f"{len(requests) - 1} more waiting" if len(requests) > 1 else ""
        changed, self.request = request != self.request, request
        if request is None or not changed:
            return
        box = self.query_one(Input)
        box.value, box.placeholder = "", "Your answer" if request.question else "Why not (optional)"
        self.query_one("#allow", Button).label = "Answer" if request.question else "Allow ^Y"
        self.query_one("#deny", Button).label = "Decline ^R" if request.question else "Deny ^R"
        if request.question:
            self.border_title, body = line(f"{request.agent} asks"), plain(request.reason)
        else:
            self.border_title = line(f"{request.agent} wants to run {request.tool}")
            call = describe(Call(id="", name=request.tool, arguments=request.arguments))
            body = Content("\n").join(filter(None, (call, muted(request.reason))))
        self.query_one("#asked", Static).update(body)
        self.query_one(VerticalScroll).scroll_home(animate=False)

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
