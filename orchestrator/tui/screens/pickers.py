"""These dialogs let the user pick from a list: the command palette, the tab menu and the session list."""

from collections.abc import Collection, Iterable, Sequence

from textual.app import ComposeResult
from textual.content import Content

from orchestrator.display.content import MUTED, muted, plain
from orchestrator.model.listing import Info
from orchestrator.tui.actions import PALETTE, TAB_MENU, Action, ActionState
from orchestrator.tui.screens.dialog import Dialog, Frame
from orchestrator.tui.text import branch, dot, line
from orchestrator.tui.widgets.finder import Finder, FinderItem

_MENU_WIDTH = 50


class Picker(Dialog[str]):
    def __init__(self, title: str, choices: Sequence[FinderItem], placeholder: str | None) -> None:
        super().__init__()
        self._frame, self._finder = Frame(title), Finder(choices, placeholder)

    def compose(self) -> ComposeResult:
        with self._frame:
            yield self._finder

    def on_finder_picked(self, event: Finder.Picked) -> None:
        self.finish(event.id)


def _choices(actions: Iterable[Action], state: ActionState) -> list[FinderItem]:
    return [
        FinderItem(
            each.name, plain(each.title(state)), muted(each.shortcut), enabled=not each.disabled_reason(state)
        )
        for each in actions
    ]


class Palette(Picker):
    def __init__(self, state: ActionState) -> None:
        super().__init__("Commands", _choices(PALETTE, state), "Type a command")


class TabMenu(Picker):
    def __init__(self, state: ActionState, column: int, screen_width: int) -> None:
        super().__init__(state.tab.title if state.tab else "", _choices(TAB_MENU, state), None)
        self._frame.styles.width = _MENU_WIDTH
        self._frame.styles.offset = (max(0, min(column, screen_width - _MENU_WIDTH)), 1)


class SessionList(Picker):
    def __init__(self, sessions: Sequence[tuple[int, Info]], starred: Collection[str]) -> None:
        trees: list[list[FinderItem]] = []
        for depth, info in sessions:
            if not depth:
                trees.append([])
            star = plain("★ " * (info.session in starred), "$text-warning")
            label = Content.assemble(muted(branch(depth)), dot(info.status), " ", star, line(info.title))
            aside = line(info.agent, 16, MUTED) + muted(f" {info.session[:6]}")
            trees[-1].append(
                FinderItem(info.session, label, aside, f"{info.session} {info.agent} {info.cwd}")
            )
        # Starred first, and then newest first.
        trees.sort(key=lambda tree: any(each.id in starred for each in tree))
        choices = [choice for tree in reversed(trees) for choice in tree]
        super().__init__("Open Session", choices, "Search by title, agent, directory or id")
