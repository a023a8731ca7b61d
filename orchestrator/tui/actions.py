"""This module lists the workspace's actions, with their keys and the conditions that disable them."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.model.errors import BadInput
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.workspace.overview import Overview
from orchestrator.verbs.workspace.tabs import OpenTab

ENTRIES_TO_COMPACT = 5


@dataclass(frozen=True)
class ActionState:
    """The state that decides whether an action is enabled: its tab, and the other tabs."""

    overview: Overview
    tab: OpenTab | None
    visible: tuple[str, ...] | None
    """The tabs that the unread filter shows, or None while it is off."""


DisabledReason = Callable[[ActionState], str | None]
"""Returns why an action is disabled, or None if it is enabled."""


def _tab(state: ActionState) -> str | None:
    return None if state.tab else "No tab is open."


def _session(state: ActionState) -> str | None:
    return "The session has not started yet." if state.tab and not state.tab.info.seq else _tab(state)


def _entries(least: int) -> DisabledReason:
    def disabled_reason(state: ActionState) -> str | None:
        if state.tab and state.tab.info.entries < least:
            return f"It needs {least} or more entries." if least > 1 else "The conversation is empty."
        return _tab(state)

    return disabled_reason


def _closing(which: tabs.Which) -> DisabledReason:
    def disabled_reason(state: ActionState) -> str | None:
        if state.tab:
            order = [each.session for each in state.overview.tabs]
            try:
                tabs.closing(order, tabs.Close(session=state.tab.session, which=which, visible=state.visible))
            except BadInput as error:
                return str(error)
        return _tab(state)

    return disabled_reason


def _elsewhere(position: int) -> DisabledReason:
    return lambda state: (
        _tab(state) or ("The tab is there already." if state.overview.tabs[position] == state.tab else None)
    )


def _closed(state: ActionState) -> str | None:
    return None if state.overview.reopenable else "There is no closed tab to reopen."


def _busy(state: ActionState) -> str | None:
    idle = state.tab and state.tab.info.status not in ("running", "waiting")
    return "The agent is not working." if idle else _tab(state)


def _asked(state: ActionState) -> str | None:
    asked = state.overview.requests_for(state.tab.session if state.tab else None)
    return None if asked else "Nothing is waiting for an answer."


@dataclass(frozen=True)
class Action:
    name: str
    label: str
    keys: tuple[str, ...] = ()
    disabled_reason: DisabledReason = lambda _: None

    def title(self, state: ActionState) -> str:
        if self.name == "star" and state.tab and state.tab.tab.starred:
            return "Unstar Session"
        if self.name == "filter" and state.visible is not None:
            return "Show All Tabs"
        return self.label

    @property
    def shortcut(self) -> str:
        names = {"comma": ",", "escape": "Esc", "pageup": "PgUp", "pagedown": "PgDn"}
        return " / ".join("+".join(names.get(k, k.title()) for k in key.split("+")) for key in self.keys)


TAB_MENU = (
    Action("copy_id", "Copy Session ID", ("alt+i",), _session),
    Action("star", "Star Session", ("alt+s",), _session),
    Action("rename", "Rename Tab", ("f2",), _session),
    Action("unread", "Mark as Unread", ("alt+u",), _session),
    Action("export", "Export as HTML", ("alt+e",), _entries(1)),
    Action("copy", "Context: Copy to Clipboard", ("alt+y",), _entries(1)),
    Action("compact", "Context: Compact", ("alt+c",), _entries(ENTRIES_TO_COMPACT)),
    Action("merge", "Context: Merge Into", ("alt+m",), _session),
    Action("send", "Context: Send to Agent", ("alt+a",), _session),
    Action("gist", "Context: Publish as GitHub Gist", ("alt+g",), _entries(1)),
    Action("first", "Move to First Position", ("alt+home",), _elsewhere(0)),
    Action("last", "Move to Last Position", ("alt+end",), _elsewhere(-1)),
    Action("close", "Close", ("alt+w",), _closing("this")),
    Action("close_others", "Close Others", ("alt+o",), _closing("others")),
    Action("close_left", "Close Tabs to the Left", ("alt+l",), _closing("left")),
    Action("close_right", "Close Tabs to the Right", ("alt+r",), _closing("right")),
    # A terminal that cannot tell Ctrl+Shift+T from Ctrl+T sends the latter.
    Action("reopen", "Reopen Closed Tab", ("ctrl+shift+t", "ctrl+t"), _closed),
)
PALETTE = (
    Action("new", "New Session", ("ctrl+n",)),
    Action("open", "Open Session", ("ctrl+o",)),
    Action("context", "Context Usage (/context)", ("f4",), _session),
    Action("timeline", "Timeline (/timeline)", ("f5",), _session),
    Action("cost", "Cost (/cost)", ("f6",), _session),
    Action("find", "Find in the Conversation (/find)", ("ctrl+f",), _entries(1)),
    *TAB_MENU,
    Action("filter", "Show Only Unread Tabs", ("f3",)),
    Action("previous", "Previous Tab", ("f7", "ctrl+pageup"), _tab),
    Action("next", "Next Tab", ("f8", "ctrl+pagedown"), _tab),
    Action("menu", "Tab Menu", ("ctrl+g",), _tab),
    Action("interrupt", "Interrupt", ("escape",), _busy),
    Action("allow", "Allow the Waiting Call", ("ctrl+y",), _asked),
    Action("always", "Always Allow Calls Like the Waiting One", ("ctrl+l",), _asked),
    Action("deny", "Deny the Waiting Call", ("ctrl+r",), _asked),
    Action("ask", "Switch Yolo Off (/ask)", (), _session),
    Action("resume", "Resume (/resume)", (), _tab),
    Action("fork", "Fork Session (/fork)", (), _entries(1)),
    Action("undo", "Undo Compaction or Trim (/undo)", (), _entries(1)),
    Action("sidebar", "Show or Hide the Sidebar", ("f9",)),
    Action("settings", "Settings", ("ctrl+comma", "f12")),
    Action("quit", "Quit (agents keep running)", ("ctrl+q",)),
)
ACTIONS = {action.name: action for action in (*PALETTE, Action("palette", "Commands", ("ctrl+k", "f1")))}
