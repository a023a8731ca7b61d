"""The rows of a conversation."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from textual.binding import Binding
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Markdown, Static

from orchestrator.client.follow import brief
from orchestrator.context.items import Call, Message, Reply, Result, Text
from orchestrator.text import visible
from orchestrator.transcripts.contract import Marker
from orchestrator.transcripts.display import SPEAKERS, arguments
from orchestrator.tui.history import Row
from orchestrator.tui.words import MUTED, line, muted, plain

_MARKDOWN_CHARACTERS, _MARKDOWN_LINES = 20_000, 400
"""Each block of Markdown is a widget, so a longer text is shown as it is."""
_SHOWN = 100_000
_TYPED_LINES = 20
_ALARMS = {"failed": "$text-error", "refused": "$text-error", "compaction failed": "$text-error"}
_ALARMS |= dict.fromkeys(("paused", "warning", "interrupted"), "$text-warning")


def clipped(text: str) -> str:
    if len(text) <= _SHOWN:
        return text
    return f"{text[:_SHOWN]}\n… {len(text) - _SHOWN:,} more characters. `segue show --full` prints them."


def _defuse(state: StateCore) -> None:
    """Entities such as `&#x202e;` become characters only once they are parsed."""
    for token in state.tokens:
        for child in token.children or ():
            child.content = visible(child.content)


def _parser() -> MarkdownIt:
    parser = MarkdownIt("gfm-like", {"html": False, "breaks": True})
    parser.core.ruler.push("defuse", _defuse)
    return parser


def suits_markdown(text: str) -> bool:
    return len(text) <= _MARKDOWN_CHARACTERS and text.count("\n") <= _MARKDOWN_LINES


class Prose(Markdown):
    def __init__(self, text: str) -> None:
        super().__init__(visible(text), parser_factory=_parser, open_links=False)


def describe(call: Call) -> Content:
    named = ((muted(f"{name}: "), plain(clipped(value))) for name, value in arguments(call))
    return Content("\n").join(name + ("\n" if "\n" in value.plain else "") + value for name, value in named)


class Fold(Static, can_focus=True):
    """One line, which a click or Enter opens. What is inside is not laid out until then."""

    BINDINGS = [Binding("enter,space", "fold", show=False)]

    def __init__(self, heading: Content, text: str = "") -> None:
        super().__init__()
        self._heading, self._text = heading, text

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
        self.draw()

    def draw(self) -> None:
        if self.has_class("-open"):
            self.update(Content.assemble(muted("▾ "), self.heading(), "\n", self.inside()))
        else:
            self.update(muted("▸ ") + self.heading())


class Step(Fold):
    """A tool call with its result."""

    def __init__(self, call: Call, result: Result | None = None) -> None:
        super().__init__(Content())
        self.call, self.result = call, result

    def heading(self) -> Content:
        result = self.result
        sign = muted("…")
        if result:
            sign = plain("✗", "$text-error") if result.error else plain("✓", "$text-success")
        name = line(self.call.name, 60, "$text-primary")
        return Content.assemble(sign, " ", name, " ", muted(brief(self.call.arguments, 200)))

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
        return Fold(plain(speaker, "$text-accent") + " " + line(text, style=MUTED), text)
    if text.count("\n") > _TYPED_LINES or len(text) > _TYPED_LINES * 200:
        return Fold(plain(speaker, "$text-accent") + " " + line(text), text).add_class("said")
    label = Content() if message.origin == "user" else muted(f"{speaker}\n")
    return Static(label + plain(text), classes="said")


def widgets(row: Row, waiting: dict[str, Step]) -> Iterator[Widget]:
    """`waiting` holds the calls that have no result yet. A result goes into its call's row."""
    match row:
        case Marker():
            yield Static(plain(f"— {row.text}", _ALARMS.get(row.kind, MUTED)), classes="marker")
        case Message():
            yield _message(row)
        case Result() if step := waiting.pop(row.call, None):
            step.result = row
            if step.is_mounted:
                step.draw()
        case Result():
            yield Step(Call(id=row.call, name=row.name, arguments="{}"), row)
        case Reply():
            for block in row.blocks:
                if isinstance(block, Call):
                    waiting[block.id] = Step(block)
                    yield waiting[block.id]
                elif not isinstance(block, Text):
                    if block.readable.strip():
                        yield Fold(
                            line(f"Thought: {block.readable}", style=f"{MUTED} italic"), block.readable
                        )
                elif not suits_markdown(block.text):
                    yield Static(plain(clipped(block.text)), classes="long")
                elif block.text.strip():
                    yield Prose(block.text)
