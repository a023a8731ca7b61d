"""Looking after what is stored: backups, real deletion and rebuilding what is derived."""

import time
from pathlib import Path
from typing import NamedTuple

from orchestrator.model.engine import Erase, Relist
from orchestrator.model.errors import BadInput
from orchestrator.queries.archive import Archive, is_session
from orchestrator.queries.purge import Purge, plan
from orchestrator.queries.search import index, update_index
from orchestrator.system.home import database
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.connection import Connection, envelope


class Backup(NamedTuple):
    path: str
    sessions: int
    events: int
    blobs: int
    bytes: int
    damage: str | None
    """What is wrong in the store, and so in its copy."""


def backup(archive: Archive, path: Path) -> Backup:
    """Copies the store to a new file. A directory gets a file named after the time."""
    reader, target = archive.reader, path.expanduser().absolute()
    if target.is_dir():
        target /= time.strftime("segue-%Y%m%d-%H%M%S.db")
    if target.parent.resolve() == archive.home.resolve() and target.name.startswith(
        (database(archive.home).name, "search.db")
    ):
        raise BadInput(f"Segue uses the name {target} itself. Choose a place outside {archive.home}.")
    try:
        copied = reader.backup(target)
    except FileExistsError:
        raise BadInput(f"{target} exists, and a backup never overwrites. Choose another name.") from None
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise BadInput(f"Nothing can be written in {target.parent}: {error.strerror}.") from None
    sessions = sum(map(is_session, copied.streams))
    return Backup(str(target), sessions, copied.events, copied.blobs, target.stat().st_size, copied.damage)


def plan_purge(archive: Archive, name: str, *, cascade: bool = False) -> Purge:
    """What `purge` would do. The whole id of a purged session is taken too, to finish a purge cut short."""
    given = name.strip().lower()
    session = given if is_session(given) and archive.reader.head(given) else archive.resolve(name)
    return plan(archive.reader, session, cascade)


def purge(connection: Connection, planned: Purge) -> None:
    """Deletes the sessions for good. The engine checks again that nothing stands in the way."""
    workspace = connection.archive.workspace()
    tabbed = {*workspace.tabs, *(tab.session for _, tab in workspace.closed)}
    # The tabs go first, so that none is ever left pointing at nothing.
    if gone := [tabs.Forget(session=each) for each in planned.sessions if each in tabbed]:
        connection.apply([envelope(tabs.COMMANDS, tabs.STREAM, each) for each in gone])
    connection.link.maintain(Erase(planned.sessions, connection.home))


def reindex(connection: Connection) -> int:
    """Makes the listing and the search index again from the log. Returns the number of sessions listed."""
    archive = connection.archive
    if archive.open() is None:
        return 0
    listed = connection.link.maintain(Relist())
    index(archive).drop()
    update_index(archive)
    return listed
