"""The tool calls and questions that wait for the user."""

from orchestrator.model.errors import BadInput, Remedy
from orchestrator.queries.archive import Archive
from orchestrator.session import commands as c
from orchestrator.verbs.blockers import blockers, family
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.follow import Began, Result, follow
from orchestrator.verbs.sessions import Work, command, said
from orchestrator.verbs.verb import Data, Request


class Approval(Data):
    session: str
    agent: str
    id: str
    tool: str
    arguments: str
    """JSON text."""
    reason: str
    question: bool


class ListApprovals(Request):
    access = "read"
    session: str | None = None
    """Only those of this session and its sub-agents."""

    def handle(self, connection: Connection) -> list[Approval]:
        archive = connection.archive
        asking = archive.waiting() if self.session is None else family(archive, archive.resolve(self.session))
        return [
            Approval(session=info.session, agent=info.agent, **each)
            for info in asking
            for each in info.approvals
        ]


class Answer(Work):
    """Approves or denies a call. The result is that of the topmost session that waited for it."""

    access = "steer"
    request: str
    """Its id, or a session that waits for just one."""
    approved: bool = True
    text: str = ""
    """The answer to a question, or the reason for a denial."""
    top: str | None = None
    """Wait for this session, and none above it."""

    def handle(self, connection: Connection) -> Result:
        archive, (name, _, number) = connection.archive, self.request.strip().partition(":")
        session = top = archive.resolve(name)
        while top != self.top and (parent := archive.info(top).parent) and top in archive.info(parent).awaits:
            top = parent

        def answer() -> None:
            if not connection.repeated:
                asker, asked = self._waiting(archive, session, number)
                text = self.text and said(connection, asker, self.text)
                order = command(asker, c.Approve(asked=asked, approved=self.approved, text=text))
                # Whoever approves a call lends it an environment only if the engine has lost its own.
                connection.apply([order], fallback_env=connection.env_for(asker))
            connection.tell(Began(session=top))

        if self.detach:
            answer()
            return Result(top, "running")
        return follow(connection, top, self.live, answer)

    def _waiting(self, archive: Archive, session: str, number: str) -> tuple[str, int]:
        asking = [archive.info(session), *blockers(archive, session)]
        waiting = {each["id"] for info in asking for each in info.approvals}
        if not number and len(waiting) > 1:
            raise BadInput(f"Several requests are waiting. Name one of: {', '.join(sorted(waiting))}.")
        if not number and waiting:
            session, _, number = min(waiting).partition(":")
        if f"{session}:{number}" not in waiting:
            raise BadInput(
                f"No request `{self.request}` is waiting.", Remedy("list_approvals"), code="not_found"
            )
        return session, int(number)
