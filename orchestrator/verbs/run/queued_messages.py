"""These verbs list and withdraw the messages that are queued for a busy session, or for later."""

import time

from orchestrator.model.errors import BadInput
from orchestrator.model.times import written
from orchestrator.queries.archive import Archive
from orchestrator.session import commands as c
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.verb import Data, SessionRequest, SessionWrite


class QueuedMessage(Data):
    id: str
    text: str
    at: float | None = None
    """When a message for later is due."""
    unless_message: bool = False

    @property
    def shown(self) -> str:
        return f"[{written(self.at)}] {self.text}" if self.at else self.text


def queued_in(archive: Archive, session: str, later: bool = True) -> list[QueuedMessage]:
    """Without `later`, it leaves out those whose time has not come."""
    inbox = archive.reader.inbox(session)
    sent = {it.id: c.COMMANDS.decode(it.type, it.version, it.body) for _, it in inbox if it.type == "send"}
    return [
        QueuedMessage(id=id, text=it.message.text, at=it.at, unless_message=it.unless_message)
        for id, it in sent.items()
        if isinstance(it, c.Send) and (later or it.is_due(time.time()))
    ]


class ListQueued(SessionRequest, access="read"):
    """Lists the queued messages, oldest first."""

    def handle(self, connection: Connection) -> list[QueuedMessage]:
        return queued_in(connection.archive, connection.archive.resolve(self.session))


class Withdraw(SessionWrite, access="run"):
    """Removes a queued message before the model sees it, and returns it."""

    message: Allowed[str | None] = None
    """The message's id, or a prefix of it. None means the latest."""

    def handle(self, connection: Connection) -> QueuedMessage:
        session = connection.archive.resolve(self.session)
        # The store drops a repeat's command, and the outcome is that of the first.
        chosen = QueuedMessage(id="", text="") if connection.repeated else self._choose(connection, session)
        outcome = connection.apply([command(session, c.Withdraw(message=chosen.id))])
        return chosen.model_copy(update={"id": outcome.get("withdrawn", chosen.id)})

    def _choose(self, connection: Connection, session: str) -> QueuedMessage:
        queued = queued_in(connection.archive, session)
        found = [each for each in queued if each.id.startswith(self.message)] if self.message else queued[-1:]
        if len(found) > 1:
            raise BadInput(f"{len(found)} queued messages have an id with that prefix.", "Give more of it.")
        if not found:
            raise BadInput("No such message is queued. It may have been delivered.", code="not_found")
        return found[0]
