"""This dialog searches the text of one conversation as the user types."""

import re
from collections.abc import Sequence

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import Input, OptionList, Static
from textual.widgets.option_list import Option

from orchestrator.display.content import muted, plain
from orchestrator.model.items import Message, Reply, ToolResult
from orchestrator.transcripts.contract import Line
from orchestrator.tui.screens.dialog import Dialog, Frame
from orchestrator.tui.text import line

_MOST_FOUND, _BEFORE, _AFTER = 200, 3, 200


def _speaker_and_text(said: Line) -> tuple[str, str]:
    match item := said.content:
        case Message():
            return item.origin, item.text
        case Reply():
            return "assistant", "\n".join([item.text, *(f"{it.name} {it.arguments}" for it in item.calls)])
    return item.name if isinstance(item, ToolResult) else item.kind, item.text


class Find(Dialog[None]):
    """Searches the whole conversation, newest first, including folded and compacted parts."""

    BINDINGS = [
        Binding("up", "step('cursor_up')"),
        Binding("down,enter", "step('cursor_down')", priority=True),
    ]

    def __init__(self, lines: Sequence[Line], wanted: str) -> None:
        super().__init__()
        self._wanted = wanted
        self._said = [(each.seq, *_speaker_and_text(each)) for each in reversed(lines)]
        self._found: list[re.Match[str]] = []
        self._list, self._passage = OptionList(compact=True), Static()
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        with Frame("Find", "↑↓ step through what was found · Esc closes"):
            yield Input(self._wanted, placeholder="Text to find", compact=True)
            yield self._list
            with VerticalScroll():
                yield self._passage

    async def action_step(self, action: str) -> None:
        await self._list.run_action(action)

    def on_input_changed(self, event: Input.Changed) -> None:
        wanted, rows, self._found = re.compile(re.escape(event.value), re.IGNORECASE), list[Option](), []
        for seq, speaker, text in self._said if event.value else ():
            if len(rows) < _MOST_FOUND and (found := wanted.search(text)):
                self._found.append(found)
                excerpt = text[max(0, found.start() - 15) : found.end() + 60]
                rows.append(
                    Option(muted(f"{seq:>5} ") + line(speaker, 16, "$text-accent") + " " + line(excerpt, 45))
                )
        self._list.set_options(rows).highlighted = 0 if rows else None
        self._passage.update(muted("Nothing matches." if event.value and not rows else ""))
        self._show()

    @on(OptionList.OptionHighlighted)
    def _show(self) -> None:
        if (at := self._list.highlighted) is not None:
            found = self._found[at]
            before = "\n".join(found.string[: found.start()].split("\n")[-_BEFORE:])[-300:]
            after = "\n".join(found.string[found.end() :][:20_000].split("\n")[:_AFTER])
            self._passage.update(plain(before) + plain(found[0], "reverse") + plain(after))
