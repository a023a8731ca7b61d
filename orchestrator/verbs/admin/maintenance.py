"""These verbs back up the database and rebuild the indexes."""

import time
from pathlib import Path

from orchestrator.files import pruning
from orchestrator.model.engine import Relist
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import is_session
from orchestrator.queries.search import index, update_index
from orchestrator.system.home import checkpoints
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, Request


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
