"""The `Search` verb finds literal text in stored sessions, ignoring case."""

from pydantic import Field

from orchestrator.queries.search import Hit as Hit
from orchestrator.queries.search import search, unindexed
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, Notice, Request

_SLOW_BACKLOG = 20_000


class Matches(Data):
    hits: list[Hit]
    more: bool
    """There are older matches too."""


class Search(Request, access="read"):
    """Finds the newest events that contain the text or, if none does, all of its words."""

    text: Allowed[str]
    session: Allowed[str | None] = None
    """Search only this session, with the history that it inherited."""
    limit: Allowed[int] = Field(default=20, ge=1, le=1_000_000)

    def handle(self, connection: Connection) -> Matches:
        archive = connection.archive
        only = None if self.session is None else archive.resolve(self.session)
        if (backlog := unindexed(archive)) > _SLOW_BACKLOG:
            connection.tell(Notice(text=f"Indexing {backlog:,} events. The next search will be quick."))
        found = search(archive, self.text, limit=self.limit + 1, session=only)
        return Matches(hits=found[: self.limit], more=len(found) > self.limit)
