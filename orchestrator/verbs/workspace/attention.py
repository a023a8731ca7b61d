"""These verbs say what waits for the user, and when that may have changed. They replay no session."""

import time
from itertools import islice

from pydantic import Field

from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import Info
from orchestrator.queries.archive import Archive
from orchestrator.verbs.connection import POLL, Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.approvals import ApprovalRequest, full_request, refusal_to_approve
from orchestrator.verbs.run.follow import Follow
from orchestrator.verbs.verb import Data, Request, Tick, Update
from orchestrator.verbs.workspace.overview import ancestry


class Ask(Data):
    info: Info
    """The session that asks."""
    request: ApprovalRequest
    refusal: str = ""
    """Why the caller may not approve it."""


class Attention(Data):
    total: int
    asks: list[Ask]
    """Oldest first, so that a new one does not move the others."""
    stopped: list[Info]
    """The sessions that lack something else, such as a key or a budget."""


def _needing(archive: Archive) -> list[Info]:
    found = (it for it in archive.waiting() if it.status == "waiting" and it.need != "wait")
    return sorted(found, key=lambda it: it.updated)


def _count(needing: list[Info]) -> int:
    return sum(len(it.approvals) or 1 for it in needing)


class ListAttention(Request, access="read"):
    session: Allowed[str | None] = None
    """Only this session and its sub-agents."""
    filter: Allowed[SessionFilter] = SessionFilter()
    limit: Allowed[int] = Field(default=20, ge=0, le=10_000)

    def handle(self, connection: Connection) -> Attention:
        archive, wanted = connection.archive, set(self.filter.terms())
        if (reader := archive.open()) is None:
            return Attention(total=0, asks=[], stopped=[])
        with reader.snapshot():
            found = [it for it in _needing(archive) if not wanted or it.terms().keys() >= wanted]
            if top := self.session and archive.resolve(self.session):
                found = [it for it in found if any(each.session == top for each in ancestry(archive, it))]
            asks = []
            for info, listed in islice(((it, each) for it in found for each in it.approvals), self.limit):
                request = full_request(archive, info, listed)
                refusal = refusal_to_approve(archive, connection.caller, info.session, request.seq)
                asks.append(Ask(info=info, request=request, refusal=refusal.reason if refusal else ""))
        stopped = [it for it in found if not it.approvals][: self.limit]
        return Attention(total=_count(found), asks=asks, stopped=stopped)


def _revision(archive: Archive) -> object:
    return (reader := archive.open()) and reader.revision()


class StoreChanged(Update):
    waiting: int
    """How many things wait for the user now."""


class WatchStore(Request, access="read"):
    """Says when anything has been written, twice a second at most, until the observer ends the call."""

    session: Allowed[str | None] = None
    after: Allowed[int] = 0
    """With a session, it also does what `Follow` does."""

    def handle(self, connection: Connection) -> None:
        archive, seen, due = connection.archive, object(), 0.0

        def observe(update: Update) -> None:
            nonlocal seen, due
            began = time.monotonic()
            if isinstance(update, Tick) and began >= due and seen != (revision := _revision(archive)):
                seen, waiting = revision, _count(_needing(archive))
                due = began + max(2 * POLL, 20 * (time.monotonic() - began))
                connection.tell(StoreChanged(waiting=waiting))
            connection.tell(update)

        if self.session:
            follow = Follow(session=self.session, after=self.after)
            follow.handle(connection.serving(follow, observe))
        while True:
            observe(Tick())
            time.sleep(POLL)
