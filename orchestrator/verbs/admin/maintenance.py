"""These verbs back up the database, delete sessions permanently and rebuild the indexes."""

import time
from pathlib import Path

from orchestrator.files import pruning
from orchestrator.model.engine import Erase, Relist
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import Info, is_session
from orchestrator.queries.purge import plan
from orchestrator.queries.search import index, update_index
from orchestrator.system.home import checkpoints
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.verb import Data, Request, SessionRequest


class BackedUp(Data):
    path: str
    sessions: int
    events: int
    blobs: int
    bytes: int
    damage: str | None
    """Describes any corruption in the store, which the copy has too."""
    checkpoints: str | None = None
    """The folder beside the file that holds the checkpoints, if there are any."""


class BackUp(Request, access="local"):
    """Copies the store to a new file. A directory gets a file named after the time."""

    path: Path

    def handle(self, connection: Connection) -> BackedUp:
        reader, home, target = connection.archive.reader, connection.home, self.path.expanduser().absolute()
        if target.is_dir():
            target /= time.strftime("segue-%Y%m%d-%H%M%S.db")
        if target.parent.resolve() == home.resolve() and target.name.startswith(("segue.db", "search.db")):
            raise BadInput(f"Segue uses the name {target} itself. Choose a place outside {home}.")
        beside = target.with_name(f"{target.name}.checkpoints")
        if beside.exists():
            raise BadInput(f"{beside} exists, and a backup never overwrites. Choose another name.")
        try:
            copied = reader.backup(target)
        except FileExistsError:
            raise BadInput(f"{target} exists, and a backup never overwrites. Choose another name.") from None
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise BadInput(f"Nothing can be written in {target.parent}: {error.strerror}.") from None
        return BackedUp(
            path=str(target),
            sessions=sum(map(is_session, copied.streams)),
            events=copied.events,
            blobs=copied.blobs,
            bytes=target.stat().st_size,
            damage=copied.damage,
            checkpoints=str(beside) if pruning.copy(checkpoints(home), beside) else None,
        )


class Purged(Data):
    session: str
    purged: bool
    sessions: list[str]
    sub_agents: list[str]
    dependants: list[str]
    notes: list[str]
    titles: dict[str, str]


class Purge(SessionRequest):
    """Deletes a session permanently. It also takes a purged session's full id, to finish a failed purge."""

    cascade: bool = False
    dry_run: bool = False
    confirmed: list[str] | None = None
    """The sessions that a dry run showed the user. If there are others by now, nothing is deleted."""

    def handle(self, connection: Connection) -> Purged:
        archive, given = connection.archive, self.session.strip().lower()
        session = given if is_session(given) and archive.reader.head(given) else archive.resolve(self.session)
        planned = plan(archive.reader, session, self.cascade)
        worktrees = (connection.home / "scratch" / each / "worktree" for each in planned.sessions)
        for folder in filter(Path.exists, worktrees):
            planned.notes.append(f"The worktree {folder} is deleted too, with any work that is only there.")
        if self.confirmed is not None and not set(self.confirmed).issuperset(planned.sessions):
            raise BadInput(f"More sessions began to draw on {session} just now.", "Purge it again.")
        rows = filter(None, map(archive.reader.listing_row, planned.sessions))
        titles = {row.stream: Info.of(row).title for row in rows}
        if not self.dry_run:
            workspace = archive.workspace()
            tabbed = {*workspace.tabs, *(tab.session for _, tab in workspace.closed)}
            # The tabs go first, so that none is ever left pointing at nothing.
            if gone := [tabs.Forget(session=each) for each in planned.sessions if each in tabbed]:
                connection.apply([envelope(tabs.COMMANDS, tabs.STREAM, each) for each in gone])
            connection.link.maintain(Erase(planned.sessions, connection.home))
        return Purged(session=session, purged=not self.dry_run, titles=titles, **planned._asdict())


class Reindexed(Data):
    sessions: int


class Reindex(Request):
    """Rebuilds the session listing and the search index from the log."""

    def handle(self, connection: Connection) -> Reindexed:
        if connection.archive.open() is None:
            return Reindexed(sessions=0)
        listed = connection.link.maintain(Relist())
        index(connection.archive).drop()
        update_index(connection.archive)
        return Reindexed(sessions=listed)
