"""These verbs list, open, close, move, mark and rename the workspace's tabs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from eventstore.records import Envelope
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import Info
from orchestrator.model.text import one_line, without_surrogates
from orchestrator.queries.archive import Archive
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, Request, SessionRequest, SessionWrite, Write

MAX_TITLE = 200


@dataclass(frozen=True)
class OpenTab:
    tab: tabs.Tab
    info: Info

    @property
    def session(self) -> str:
        return self.tab.session

    @property
    def title(self) -> str:
        return self.tab.title or self.info.title

    @property
    def unread(self) -> bool:
        return self.tab.marked or self.info.output_seq > self.tab.read_seq


def open_tabs(archive: Archive, found: Iterable[tabs.Tab]) -> list[OpenTab]:
    shown = []
    for tab in found:
        # A purged session is gone a moment before its tab.
        with suppress(BadInput):
            shown.append(OpenTab(tab, archive.info(tab.session)))
    return shown


def _current(archive: Archive) -> tabs.TabList:
    """Returns the tabs, including the effect of commands that the engine has not applied yet."""
    with archive.reader.snapshot():
        workspace = archive.workspace()
        for _, sent in archive.reader.inbox(tabs.STREAM):
            with suppress(BadInput):
                for event in tabs.decide(workspace, tabs.COMMANDS.decode(sent.type, sent.version, sent.body)):
                    tabs.evolve(workspace, event)
    return workspace


def _envelope(command: tabs.Command) -> Envelope:
    return envelope(tabs.COMMANDS, tabs.STREAM, command)


def _apply(connection: Connection, command: tabs.Command) -> list[str]:
    """Returns the sessions whose tabs changed."""
    outcome = connection.apply([_envelope(command)])
    events = connection.archive.reader.events(tabs.STREAM, outcome["after"], outcome["seq"])
    return [tabs.EVENTS.decode(each.type, each.version, each.body).session for each in events]


class ListTabs(Request, access="read"):
    """Lists the open tabs from left to right."""

    def handle(self, connection: Connection) -> list[OpenTab]:
        archive = connection.archive
        return open_tabs(archive, _current(archive).tabs.values()) if archive.open() else []


class TabPage(Data):
    tabs: list[OpenTab]
    total: int
    reopenable: bool


class ReadTabs(Request, access="read"):
    """Returns the rightmost tabs, however many are open."""

    limit: Allowed[int] = Field(default=20, ge=1)
    skip: Allowed[int] = Field(default=0, ge=0)
    including: Allowed[str | None] = None
    """A session's id. If its tab is further left, it comes first."""

    def handle(self, connection: Connection) -> TabPage:
        archive = connection.archive
        workspace = _current(archive) if archive.open() else tabs.TabList()
        every = list(workspace.tabs.values())
        shown = every[: max(len(every) - self.skip, 0)][-self.limit :]
        if (own := workspace.tabs.get(self.including or "")) and own not in shown:
            shown.insert(0, own)
        return TabPage(tabs=open_tabs(archive, shown), total=len(every), reopenable=bool(workspace.closed))


class AddTab(SessionWrite, access="run"):
    """Opens a tab. Like each verb that changes one tab, it returns the session's id."""

    def handle(self, connection: Connection) -> str:
        _apply(connection, tabs.Open(session=(session := connection.archive.resolve(self.session))))
        return session


class CloseTabs(SessionWrite, access="run"):
    which: tabs.Which = "this"
    visible: Allowed[tuple[str, ...] | None] = None
    """The tabs that a filter shows."""

    def handle(self, connection: Connection) -> list[str]:
        """Returns the sessions whose tabs were closed."""
        session = connection.archive.resolve(self.session)
        return _apply(connection, tabs.Close(session=session, which=self.which, visible=self.visible))


class ReopenTab(Write):
    def handle(self, connection: Connection) -> str:
        if not connection.archive.open():
            raise BadInput("There is no closed tab to reopen.")
        return _apply(connection, tabs.Reopen())[0]


class MoveTab(SessionWrite, access="run"):
    to: Allowed[Literal["first", "last"]]

    def handle(self, connection: Connection) -> str:
        session = connection.archive.resolve(self.session)
        _apply(connection, tabs.Move(session=session, to=self.to))
        return session


class MarkTab(SessionWrite, access="run"):
    """Changes only the marks that are given."""

    starred: Allowed[bool | None] = None
    unread: Allowed[bool | None] = None
    read: Allowed[int | Literal["all"] | None] = None
    """Output up to this event has been seen."""

    def handle(self, connection: Connection) -> str:
        session = connection.archive.resolve(self.session)
        seq = connection.archive.info(session).output_seq if self.read == "all" else self.read
        change = tabs.TabChanged(session=session, starred=self.starred, marked=self.unread, read_seq=seq)
        _apply(connection, tabs.Modify(change=change))
        return session


class RenameTab(SessionWrite, access="run"):
    """Renames the tab now, and the session at its next safe point, which this does not wait for."""

    title: Allowed[str]

    def handle(self, connection: Connection) -> str:
        # These are slow to import, and listing tabs does not need them.
        from orchestrator.session.commands import UpdateSession
        from orchestrator.session.events import SessionChanged
        from orchestrator.verbs.run.envelopes import command
        from orchestrator.verbs.run.inputs import storable_text

        session = connection.archive.resolve(self.session)
        if not self.title.strip():
            raise BadInput("The title is blank.", "Give one.")
        if len(self.title) > MAX_TITLE:
            raise BadInput(f"A title can have {MAX_TITLE} characters.", "Shorten this one.")
        title = without_surrogates(one_line(storable_text(connection, session, self.title), MAX_TITLE))
        relabel = tabs.Modify(change=tabs.TabChanged(session=session, title=title))
        # A session with no tab is refused before either command is sent. Together they are on disk at once.
        tabs.decide(_current(connection.archive), relabel)
        retitle = command(session, UpdateSession(change=SessionChanged(title=title)))
        connection.apply([retitle, _envelope(relabel)], fallback_env=connection.env_for(session))
        return session


class MarkPrinted(SessionRequest, access="run"):
    """Marks a session's output as read after a command printed it. It neither starts the engine nor waits."""

    def handle(self, connection: Connection) -> None:
        with suppress(SegueError):
            if (seq := connection.archive.info(self.session).output_seq) and connection.link.running():
                change = tabs.TabChanged(session=self.session, marked=False, read_seq=seq)
                connection.post([_envelope(tabs.Modify(change=change))])
