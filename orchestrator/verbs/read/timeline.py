"""The `ReadTimeline` verb lists a session's events, with the size of its context after each."""

from dataclasses import dataclass

from orchestrator.context.gauge import rough
from orchestrator.queries.context_history import change_in
from orchestrator.queries.gist import gist
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import SessionRequest


@dataclass(frozen=True, slots=True)
class TimelineEntry:
    seq: int
    type: str
    at: float
    gist: str
    tokens: int
    window: int | None
    mark: str | None
    """How the context was changed here, other than by growing."""
    request: int
    """The latest request so far, or 0."""
    safe_seq: int


class ReadTimeline(SessionRequest, access="read"):
    def handle(self, connection: Connection) -> list[TimelineEntry]:
        archive, session = connection.archive, connection.archive.resolve(self.session)
        lineage, state, found = archive.lineage(), State(session), []
        for stored in archive.reader.events(session):
            event = decode(stored)
            lineage.apply(state, stored, event)
            context = state.context()
            about = rough(context), context.window, change_in(event), state.requests.sent, state.safe_seq
            found.append(TimelineEntry(stored.seq, stored.type, stored.at, gist(event, 160), *about))
        return found
