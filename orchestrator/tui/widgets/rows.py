"""These widgets draw the rows of a conversation: messages, tool calls, thinking and markers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from textual.binding import Binding
from textual.content import Content
from textual.message import Message as Signal
from textual.widget import Widget
from textual.widgets import Static

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.display.diffs import edit_lines, edits_in
from orchestrator.model.items import Call, Message, Reply, Text, ToolResult
from orchestrator.model.text import brief
from orchestrator.transcripts.contract import Marker
from orchestrator.transcripts.display import SPEAKERS, arguments
from orchestrator.tui.text import clipped, line, passages
from orchestrator.tui.widgets.reply import ReplyText
from orchestrator.verbs.read.pages import Row

_TYPED_LINES = 20
_ALARMS = {"failed": "$text-error", "refused": "$text-error", "compaction failed": "$text-error"}
_ALARMS |= dict.fromkeys(("paused", "warning", "interrupted"), "$text-warning")


class FoldedRow(Static, can_focus=True):
    """A one-line row that a click or Enter expands. Its content is not laid out until then."""

    BINDINGS = [Binding("enter,space", "fold", show=False)]

    @dataclass
    class Moved(Signal):
        """The row has been expanded or collapsed, and laid out again."""

        fold: "FoldedRow"

    def __init__(self, heading: Content, text: str = "") -> None:
        super().__init__()
        self._heading, self._text, self._toggled = heading, text, False

    def heading(self) -> Content:
        return self._heading

    def inside(self) -> Content:
        return plain(clipped(self._text))

    def on_mount(self) -> None:
        self.draw()

    def on_click(self) -> None:
        if self.text_selection is None:
            self.action_fold()

    def action_fold(self) -> None:
        self.toggle_class("-open")
        self._toggled = True
        self.draw()

    def on_resize(self) -> None:
        if self._toggled:
            self._toggled = False
            self.post_message(self.Moved(self))

    def draw(self) -> None:
        if self.has_class("-open"):
            self.update(Content.assemble(muted("▾ "), self.heading(), "\n", self.inside()))
        else:
            self.update(muted("▸ ") + self.heading())


def describe(call: Call) -> Content:
    parts, diff = [], [*edit_lines(call)]
    for name, value in arguments(call):
        if diff and name == ("content" if call.name == "write_file" else "edits"):
            parts.append(passages(diff))
        else:
            parts.append(muted(f"{name}: ") + ("\n" if "\n" in value else "") + plain(clipped(value)))
    return Content("\n").join(parts)


def summary(call: Call) -> str:
    """Returns the arguments on one line, with a count in place of the edits."""
    if '"oldText"' in call.arguments and (edits := edits_in(call)):
        return brief(json.dumps(dict(arguments(call)) | {"edits": len(edits)}), 200)
    return brief(call.arguments, 200)


class CallRow(FoldedRow):
    """A tool call with its result."""

    def __init__(self, call: Call, result: ToolResult | None = None) -> None:
        super().__init__(Content())
        self.call, self.result = call, result

    def heading(self) -> Content:
        result = self.result
        sign = muted("…")
        if result and result.denied:
            sign = plain("⊘ denied", "$text-warning")
        elif result:
            sign = plain("✗", "$text-error") if result.error else plain("✓", "$text-success")
        name = line(self.call.name, 60, "$text-primary")
        return Content.assemble(sign, " ", name, " ", muted(summary(self.call)))

    def inside(self) -> Content:
        parts = [describe(self.call)]
        if result := self.result:
            parts += [muted("result:"), plain(clipped(result.text.rstrip()), "$text-error" * result.error)]
            parts += [muted(f"[{image.media_type}, {image.size:,} bytes]") for image in result.images]
        return Content("\n").join(filter(None, parts))


def _message(message: Message) -> Widget:
    text = "\n".join([message.text, *(f"[{image.media_type}]" for image in message.images)])
    speaker = SPEAKERS[message.origin]
    if message.origin in ("summary", "child", "notice"):
        return FoldedRow(plain(speaker, "$text-accent") + " " + line(text, style=MUTED), text)
    if text.count("\n") > _TYPED_LINES or len(text) > _TYPED_LINES * 200:
        return FoldedRow(plain(speaker, "$text-accent") + " " + line(text), text).add_class("said")
    label = Content() if message.origin == "user" else muted(f"{speaker}\n")
    return Static(label + plain(text), classes="said")


def widgets(row: Row, waiting: dict[str, CallRow]) -> Iterator[Widget]:
    """Yields a row's widgets. A result instead updates the row of its call, which is in `waiting`."""
    match row:
        case Marker(kind="sub-agent"):
            yield Static(muted(f"  ↳ {row.text}"), classes="started")
        case Marker():
            yield Static(plain(f"— {row.text}", _ALARMS.get(row.kind, MUTED)), classes="marker")
        case Message():
            yield _message(row)
        case ToolResult() if step := waiting.pop(row.call, None):
            step.result = row
            if step.is_mounted:
                step.draw()
        case ToolResult():
            yield CallRow(Call(id=row.call, name=row.name, arguments="{}"), row)
        case Reply():
            for block in row.blocks:
                if isinstance(block, Call):
                    waiting[block.id] = CallRow(block)
                    yield waiting[block.id]
                elif not isinstance(block, Text):
                    if block.readable.strip():
                        yield FoldedRow(
                            line(f"Thought: {block.readable}", style=f"{MUTED} italic"), block.readable
                        )
                elif block.text.strip():
                    yield ReplyText(clipped(block.text))
