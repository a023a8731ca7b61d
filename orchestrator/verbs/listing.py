"""The sessions as a tree. It folds nothing, and imports little, so that it is quick."""

from orchestrator.queries.archive import Info
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, Request, SessionRequest


class Listing(Data):
    rows: list[tuple[int, Info]]
    """With their depths. Oldest first, each followed by its sub-agents."""
    stalled: bool
    """Some have work to do, and no engine is running."""


class ListSessions(Request):
    access = "read"
    under: str | None = None
    limit: int | None = None
    """Only the newest so many, with their sub-agents."""

    def handle(self, connection: Connection) -> Listing:
        archive = connection.archive
        rows = archive.tree(self.under and archive.resolve(self.under), self.limit)
        stalled = any(info.status == "running" for _, info in rows) and not connection.link.running()
        return Listing(rows=rows, stalled=stalled)


class FindSession(SessionRequest):
    access = "read"

    def handle(self, connection: Connection) -> Info:
        return connection.archive.info(connection.archive.resolve(self.session))
