"""These verbs rebuild past model requests from the log, and verify the log. They call no model or tool."""

from eventstore.errors import Unreadable
from orchestrator.queries.diff import Cache as Cache
from orchestrator.queries.diff import Difference as Difference
from orchestrator.queries.diff import RequestChange as RequestChange
from orchestrator.queries.diff import diff
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.queries.verify import verify
from orchestrator.queries.why import Story as Story
from orchestrator.queries.why import StoryStep as StoryStep
from orchestrator.queries.why import why
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, SessionRequest


class RebuiltRequest(Data):
    session: str
    model: str
    body: bytes


class ReadRequest(SessionRequest, access="inspect"):
    """Returns the exact body of a model request, checked against its digest."""

    number: Allowed[int]

    def handle(self, connection: Connection) -> RebuiltRequest:
        session, reader = connection.archive.resolve(self.session), connection.archive.reader
        requests = recorded(reader, session)
        body = rebuild(requests, self.number, reader.blob)
        return RebuiltRequest(session=session, model=requests[self.number].model, body=body)


class DiffRequests(SessionRequest, access="inspect"):
    """Reports how two requests differ, and where the prompt cache broke."""

    first: Allowed[int]
    second: Allowed[int]

    def handle(self, connection: Connection) -> Difference:
        archive = connection.archive
        return diff(archive.reader, archive.resolve(self.session), self.first, self.second)


class Verification(Data):
    session: str
    checked: dict[str, int] = {}
    """How many events, requests, blobs, rewrites and references were checked."""
    problem: str | None = None


class Verify(SessionRequest, access="read"):
    """Checks a session's log, and names the first bad event."""

    def handle(self, connection: Connection) -> Verification:
        session = connection.archive.resolve(self.session)
        try:
            return Verification(
                session=session, checked=verify(connection.archive.unconcealed, session)._asdict()
            )
        except Unreadable as error:
            return Verification(session=session, problem=str(error))


class Why(SessionRequest, access="inspect"):
    """Reports when a text entered the context, what removed it, and which requests held it."""

    text: Allowed[str]

    def handle(self, connection: Connection) -> Story:
        return why(connection.archive.reader, connection.archive.resolve(self.session), self.text)
