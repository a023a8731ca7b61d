"""Defines the commands, events and state of the user's tabs: open, close, reopen, move, star, mark unread.

A tab only points to a session, so closing one deletes nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, assert_never

from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.record import Catalogue, Record

STREAM = "workspace"
REOPENABLE = 25


class TabOpened(Record):
    session: str


class TabChanged(Record):
    """Only the fields that are given change."""

    session: str
    title: str | None = None
    starred: bool | None = None
    marked: bool | None = None
    read_seq: int | None = None


class TabMoved(Record):
    session: str
    position: int


class TabClosed(Record):
    session: str
    reopenable: bool = True


class TabReopened(Record):
    session: str


class Open(Record):
    session: str


class Modify(Record):
    change: TabChanged


class Move(Record):
    session: str
    to: Literal["first", "last"]


Which = Literal["this", "others", "left", "right"]


class Close(Record):
    session: str
    which: Which = "this"
    visible: tuple[str, ...] | None = None
    """The visible tabs, if a filter hid others."""


class Reopen(Record):
    pass


class Forget(Record):
    """Removes the tab of a session that was purged."""

    session: str


Event = TabOpened | TabChanged | TabMoved | TabClosed | TabReopened
Command = Open | Modify | Move | Close | Reopen | Forget
EVENTS = Catalogue[Event](Event)
COMMANDS = Catalogue[Command](Command, change=Modify)


@dataclass(frozen=True)
class Tab:
    session: str
    title: str | None = None
    starred: bool = False
    marked: bool = False
    """The user marked it unread. It is also unread when its session has output after `read_seq`."""
    read_seq: int = 0


@dataclass
class TabList:
    tabs: dict[str, Tab] = field(default_factory=dict)
    """By session, from left to right."""
    closed: list[tuple[int, Tab]] = field(default_factory=list)
    """Closed tabs with their former positions, most recent last."""
    starred: set[str] = field(default_factory=set)
    """A star is a bookmark, so it outlives its tab."""

    def copy(self) -> "TabList":
        return TabList(dict(self.tabs), list(self.closed), set(self.starred))


def evolve(workspace: TabList, event: Event) -> None:
    tabs, session = workspace.tabs, event.session
    match event:
        case TabOpened():
            earlier = _unclose(workspace, session)
            tabs[session] = earlier[1] if earlier else Tab(session, starred=session in workspace.starred)
        case TabChanged():
            tabs[session] = replace(tabs[session], **event.model_dump(exclude_none=True))
            (workspace.starred.add if tabs[session].starred else workspace.starred.discard)(session)
        case TabMoved():
            _insert(workspace, event.position, tabs.pop(session))
        case TabClosed():
            _unclose(workspace, session)
            if event.reopenable:
                closed = (list(tabs).index(session), tabs[session])
                workspace.closed = [*workspace.closed, closed][-REOPENABLE:]
            else:
                workspace.starred.discard(session)
            tabs.pop(session, None)
        case TabReopened():
            _insert(workspace, *workspace.closed.pop())
        case _:
            assert_never(event)


def _unclose(workspace: TabList, session: str) -> tuple[int, Tab] | None:
    found = next((each for each in workspace.closed if each[1].session == session), None)
    if found:
        workspace.closed.remove(found)
    return found


def _insert(workspace: TabList, position: int, tab: Tab) -> None:
    order = list(workspace.tabs.values())
    order.insert(position, tab)
    workspace.tabs = {each.session: each for each in order}


def decide(workspace: TabList, command: Command) -> list[Event]:
    """Raises BadInput to reject the command."""
    tabs = workspace.tabs
    match command:
        case Open():
            return [] if command.session in tabs else [TabOpened(session=command.session)]
        case Modify(change=change):
            _require(workspace, change.session)
            tab = tabs[change.session]
            # Two windows may report what they have shown in either order.
            if change.read_seq is not None and change.read_seq < tab.read_seq:
                change = change.model_copy(update={"read_seq": None})
            return [] if replace(tab, **change.model_dump(exclude_none=True)) == tab else [change]
        case Move():
            _require(workspace, command.session)
            return [TabMoved(session=command.session, position=0 if command.to == "first" else len(tabs) - 1)]
        case Close():
            _require(workspace, command.session)
            return [TabClosed(session=name) for name in closing(list(tabs), command)]
        case Reopen():
            if not workspace.closed:
                raise BadInput("There is no closed tab to reopen.")
            return [TabReopened(session=workspace.closed[-1][1].session)]
        case Forget():
            return [TabClosed(session=command.session, reopenable=False)]


def _require(workspace: TabList, session: str) -> None:
    if session not in workspace.tabs:
        raise BadInput(f"Session {session} has no tab.", Remedy("open_tab", session))


def closing(order: Sequence[str], command: Close) -> list[str]:
    """Returns the tabs to close. Raises BadInput if there are none."""
    shown = set(order if command.visible is None else (*command.visible, command.session))
    visible = [name for name in order if name in shown]
    at = visible.index(command.session)
    if command.which == "this":
        if len(order) == 1:
            raise BadInput("The only tab cannot be closed.")
        return [command.session]
    left, right = visible[:at], visible[at + 1 :]
    if found := {"others": left + right, "left": left, "right": right}[command.which]:
        return found
    tab = "tab" if command.visible is None else "unread tab"
    raise BadInput(
        f"There is no other {tab}."
        if command.which == "others"
        else f"There is no {tab} to the {command.which}."
    )


def forgetting(workspace: TabList, sessions: Iterable[str]) -> list[Forget]:
    """Returns the commands that remove these sessions' tabs, open or closed."""
    tabbed = {*workspace.tabs, *(tab.session for _, tab in workspace.closed)}
    return [Forget(session=each) for each in sessions if each in tabbed]
