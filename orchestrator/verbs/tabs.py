"""The tabs with their sessions, and what can be done to them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive, Info
from orchestrator.tabs import workspace as tabs

if TYPE_CHECKING:
    from eventstore.records import Envelope
    from orchestrator.verbs.connection import Connection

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


def described(archive: Archive, found: Iterable[tabs.Tab]) -> list[OpenTab]:
    shown = []
    for tab in found:
        # A purged session is gone a moment before its tab.
        with suppress(BadInput):
            shown.append(OpenTab(tab, archive.info(tab.session)))
    return shown


def _current(archive: Archive) -> tabs.Workspace:
    """Commands that are on disk count, though the engine has yet to apply them."""
    with archive.reader.snapshot():
        workspace = archive.workspace()
        for _, sent in archive.reader.inbox(tabs.STREAM):
            with suppress(BadInput):
                for event in tabs.decide(workspace, tabs.COMMANDS.decode(sent.type, sent.version, sent.body)):
                    tabs.evolve(workspace, event)
    return workspace


def listed(archive: Archive) -> list[OpenTab]:
    """From left to right."""
    return described(archive, _current(archive).tabs.values()) if archive.open() else []


def _envelope(command: tabs.Command) -> "Envelope":
    from orchestrator.verbs.connection import envelope

    return envelope(tabs.COMMANDS, tabs.STREAM, command)


def _apply(connection: "Connection", command: tabs.Command) -> list[str]:
    """Returns the sessions whose tabs changed."""
    outcome = connection.apply([_envelope(command)])
    events = connection.archive.reader.events(tabs.STREAM, outcome["after"], outcome["seq"])
    return [tabs.EVENTS.decode(each.type, each.version, each.body).session for each in events]


def open_tab(connection: "Connection", session: str) -> None:
    _apply(connection, tabs.Open(session=session))


def close(
    connection: "Connection", session: str, which: tabs.Which = "this", visible: Iterable[str] | None = None
) -> list[str]:
    """`visible` names the tabs that a filter shows. Returns the sessions whose tabs were closed."""
    shown = None if visible is None else tuple(visible)
    return _apply(connection, tabs.Close(session=session, which=which, visible=shown))


def reopen(connection: "Connection") -> str:
    return _apply(connection, tabs.Reopen())[0]


def move(connection: "Connection", session: str, to: Literal["first", "last"]) -> None:
    _apply(connection, tabs.Move(session=session, to=to))


def star(connection: "Connection", session: str, starred: bool = True) -> None:
    _apply(connection, tabs.Change(change=tabs.TabChanged(session=session, starred=starred)))


def rename(connection: "Connection", session: str, title: str) -> str:
    """The session takes the title too, at its next safe point, which this does not wait for."""
    from orchestrator.session.commands import Change
    from orchestrator.session.events import SessionChanged
    from orchestrator.verbs import sessions

    if not title.strip():
        raise BadInput("The title is blank. Give one.")
    if len(title) > MAX_TITLE:
        raise BadInput(f"A title can have {MAX_TITLE} characters. Shorten this one.")
    title = one_line(sessions.said(connection, session, title), MAX_TITLE).encode(errors="replace").decode()
    relabel = tabs.Change(change=tabs.TabChanged(session=session, title=title))
    # A session with no tab is refused before either command is sent. Together they are on disk at once.
    tabs.decide(_current(connection.archive), relabel)
    retitle = sessions.command(session, Change(change=SessionChanged(title=title)))
    connection.apply([retitle, _envelope(relabel)], connection.env_for(session))
    return title


def mark_unread(connection: "Connection", session: str) -> None:
    _apply(connection, tabs.Change(change=tabs.TabChanged(session=session, marked=True)))


def mark_read(connection: "Connection", session: str, upto: int | None = None, unmark: bool = True) -> None:
    """Output up to event `upto`, by default all of it, has been seen."""
    seq = connection.archive.info(session).output_seq if upto is None else upto
    change = tabs.TabChanged(session=session, marked=False if unmark else None, read_seq=seq)
    _apply(connection, tabs.Change(change=change))


def printed(connection: "Connection", session: str) -> None:
    """A command has just shown the session's output. Saying so neither starts the engine nor waits for it."""
    with suppress(SegueError):
        if (seq := connection.archive.info(session).output_seq) and connection.link.running():
            change = tabs.TabChanged(session=session, marked=False, read_seq=seq)
            connection.link.send([_envelope(tabs.Change(change=change))])
