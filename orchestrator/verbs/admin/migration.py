"""The `Migrate` verb copies the whole log to another database."""

import time
from collections import Counter
from pathlib import Path

from pydantic import Field

from eventstore.errors import StoreError
from eventstore.location import SCHEMES, Location, Server
from eventstore.opening import copy_store
from orchestrator.model.errors import BadInput
from orchestrator.model.listing import is_session
from orchestrator.system.home import DATABASE_URL, database
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, Notice, Request

_TELL_SECONDS = 5


class Migrated(Data):
    source: str
    target: str
    """Neither location includes a password."""
    sessions: int
    events: int
    blobs: int
    damage: str | None
    """Describes any corruption in the source, which the copy has too."""


class Migrate(Request, access="local"):
    """Copies the log to an empty database and checks every digest. A second call resumes the copy."""

    to: str = Field(repr=False)
    """A PostgreSQL URL, a SQLite file, or a state directory."""

    def handle(self, connection: Connection) -> Migrated:
        source, target = connection.archive.location, _target(self.to.strip(), connection)
        if str(source) == str(target):
            raise BadInput(f"The log is in {target} already.")
        if connection.link.running():
            raise BadInput("The log cannot be copied while the engine is running. Run `segue down` first.")
        if others := [engine.id for engine in connection.archive.reader.engines()]:
            raise BadInput(f"Engines are using the log. Run `segue down` for each: {', '.join(others)}.")
        rows, told = Counter[str](), time.monotonic()

        def progress(table: str, count: int) -> None:
            nonlocal told
            rows[table] += count
            if time.monotonic() - told > _TELL_SECONDS:
                told = time.monotonic()
                connection.tell(Notice(text=f"Copied {rows['events']:,} events and {rows['blobs']:,} blobs."))

        copied = copy_store(source, target, progress)
        return Migrated(
            source=str(source),
            target=str(target),
            sessions=sum(map(is_session, copied.streams)),
            events=copied.events,
            blobs=copied.blobs,
            damage=copied.damage,
        )


def _target(given: str, connection: Connection) -> Location:
    if given.lower().startswith(SCHEMES):
        try:
            return database(connection.home, {**connection.env, DATABASE_URL: given})
        except StoreError as error:
            raise BadInput(error.reason, error.remedy) from None
    name = given.removeprefix("sqlite://")
    # A mistyped database URL must not become a file with the password in its name.
    if not name or any(sign in name for sign in ("://", "password=")) or (":" in name and "@" in name):
        raise BadInput("Give the target as postgresql://USER@HOST:PORT/NAME, a file, or a state directory.")
    path = Path(name).expanduser().resolve()
    if path.is_dir():
        path /= "segue.db"
    if not path.parent.is_dir():
        raise BadInput(f"There is no directory {path.parent}. Make it first.")
    source = connection.archive.location
    return source if not isinstance(source, Server) and source.resolve() == path else path
