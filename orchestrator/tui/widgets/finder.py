"""This widget is a list that filters its items as the user types."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from orchestrator.display.content import muted, plain
from orchestrator.tui.text import Justified
from orchestrator.tui.widgets.capped import CappedList

_MOST_SHOWN = 200


@dataclass(frozen=True)
class FinderItem:
    id: str
    label: Content
    aside: Content = field(default_factory=Content)
    """Shown at the right edge."""
    words: str = ""
    """More text that a search matches, besides the label."""
    group: str = ""
    enabled: bool = True


def matching(choices: Sequence[FinderItem], query: str) -> list[FinderItem]:
    wanted = query.casefold().split()
    found = [
        each
        for each in choices
        if all(word in f"{each.label.plain} {each.words} {each.group}".casefold() for word in wanted)
    ]
    # Exact matches come first.
    return sorted(found, key=lambda each: each.label.plain.casefold().split() != wanted)


def _row(choice: FinderItem) -> Justified:
    sides = " " + choice.label, choice.aside + " "
    return Justified(*(side if choice.enabled else plain(side.plain) for side in sides))


class Finder(Vertical):
    BINDINGS = [
        Binding("up", "step('cursor_up')"),
        Binding("down", "step('cursor_down')"),
        Binding("pageup", "step('page_up')"),
        Binding("pagedown", "step('page_down')"),
    ]

    @dataclass
    class Pointed(Message):
        id: str | None

    @dataclass
    class Picked(Message):
        id: str
        clicked: bool = False

    def __init__(
        self, choices: Sequence[FinderItem], placeholder: str | None, first: str | None = None
    ) -> None:
        """Without a placeholder there is no search box."""
        super().__init__()
        self._choices, self._placeholder, self._query = choices, placeholder, ""
        self._first = first

    def compose(self) -> ComposeResult:
        if self._placeholder:
            yield Input(placeholder=self._placeholder, compact=True)
        options = CappedList(compact=True)
        options.can_focus = not self._placeholder
        yield options

    @property
    def pointed(self) -> str | None:
        option = self.query_one(OptionList).highlighted_option
        return option.id if option and not option.disabled else None

    def on_mount(self) -> None:
        self._fill(self._first)

    def offer(self, choices: Sequence[FinderItem]) -> None:
        self._choices = choices
        self._fill(self.pointed)

    def _fill(self, keep: str | None) -> None:
        groups: dict[str, list[FinderItem]] = {}
        found = matching(self._choices, self._query)
        for choice in found[:_MOST_SHOWN]:
            groups.setdefault(choice.group, []).append(choice)
        rows = []
        for group, members in groups.items():
            if group:
                rows.append(Option(plain(group, "bold $text-accent"), disabled=True))
            rows += [Option(_row(each), id=each.id, disabled=not each.enabled) for each in members]
        if not found or len(found) > _MOST_SHOWN:
            more = f"{len(found) - _MOST_SHOWN:,} more: type to narrow." if found else "Nothing matches."
            rows.append(Option(muted(more), disabled=True))
        options = self.query_one(OptionList).set_options(rows)
        usable = [n for n, row in enumerate(rows) if not row.disabled]
        options.highlighted = next((n for n in usable if rows[n].id == keep), usable[0] if usable else None)
        if not usable:
            self.post_message(self.Pointed(None))

    async def action_step(self, action: str) -> None:
        await self.query_one(OptionList).run_action(action)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._query = event.value
        self._fill(None)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if self.pointed:
            self.post_message(self.Picked(self.pointed))

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        event.stop()
        self.post_message(self.Pointed(self.pointed))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        if event.option.id:
            self.post_message(self.Picked(event.option.id, clicked=self._placeholder is not None))
