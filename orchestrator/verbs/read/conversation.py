"""These verbs read a whole session: its conversation, its events or its costs."""

from collections.abc import Sequence

from pydantic import Field

from eventstore.errors import StoreError
from orchestrator.model.listing import Info
from orchestrator.queries.conversation import conversation, counts
from orchestrator.queries.costs import Costs as Costs
from orchestrator.queries.costs import costs
from orchestrator.queries.gist import gist
from orchestrator.session.fold import decode
from orchestrator.transcripts.contract import Line
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.batch_status import replacements
from orchestrator.verbs.run.follow import Happened
from orchestrator.verbs.verb import Data, SessionRequest


class ConversationReport(Data):
    info: Info
    model: str | None
    """The session's model, or the last one that an imported transcript names."""
    counts: dict[str, int]
    lines: Sequence[Line]
    replaced_by: str | None = None
    """The latest try of its batch's task, if that is another session."""


class ReadConversation(SessionRequest, access="read"):
    """Returns the whole conversation, including what was compacted away."""

    tries: Allowed[bool] = False
    """Also find `replaced_by`, which reads the whole batch."""

    def handle(self, connection: Connection) -> ConversationReport:
        archive = connection.archive
        info = archive.info(archive.resolve(self.session))
        whole, state = conversation(archive, info.session)
        latest = replacements(archive, info.batch).get(info.session) if self.tries and info.batch else None
        return ConversationReport(
            info=info, model=whole.model, counts=counts(whole, state), lines=whole.lines, replaced_by=latest
        )


class Log(Data):
    session: str
    events: list[Happened]
    gists: list[str]


class ReadLog(SessionRequest, access="read"):
    """Returns events as they are stored. It stops before an unreadable one, and the next call fails."""

    after: Allowed[int] = Field(default=0, ge=0)
    limit: Allowed[int] = Field(default=2000, ge=0)
    gists: Allowed[bool] = False
    """Also summarize each event in one line."""

    def handle(self, connection: Connection) -> Log:
        session = connection.archive.resolve(self.session)
        events, gists = list[Happened](), list[str]()
        try:
            for stored in connection.archive.reader.events(session, self.after, self.after + self.limit):
                gists += [gist(decode(stored))] if self.gists else []
                events.append(Happened.of(session, stored))
        except StoreError:
            if not events:
                raise
        return Log(session=session, events=events, gists=gists)


class ReadCosts(SessionRequest, access="read"):
    """Returns what a session and its sub-agents have cost, call by call."""

    def handle(self, connection: Connection) -> Costs:
        return costs(connection.archive, connection.archive.resolve(self.session))
