"""This module holds the read-only `Client` methods, such as `history` and `cost`. None needs an engine."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.client.base import ClientBase
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Message, Reply, Result
from orchestrator.model.listing import Info
from orchestrator.verbs.read.listing import ListSessions
from orchestrator.verbs.run.follow import Happened

if TYPE_CHECKING:
    from orchestrator.context.gauge import Gauge
    from orchestrator.verbs.read.conversation import Costs
    from orchestrator.verbs.read.replay import Story
    from orchestrator.verbs.read.search import Hit

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class HistoryEntry:
    """One message, reply or tool result of a session."""

    seq: int
    role: str
    """`user`, `assistant`, `tool`, or the origin of any other message, such as `pin` or `summary`."""
    text: str
    calls: list[tuple[str, str]] = field(default_factory=list)
    """The tools that a reply calls, each with its arguments as JSON."""
    error: bool = False
    live: bool = True
    """Whether the model still sees it."""


class ReadMethods(ClientBase):
    def sessions(self, *, limit: int | None = None) -> list[Info]:
        """Lists sessions, oldest first, each followed by its sub-agents. `limit` keeps the newest."""
        return [info for _, info in self._call(ListSessions(limit=limit)).rows]

    def events(self, session: str, after: int = 0, follow: bool = True) -> Iterator[Happened]:
        """Yields the events after number `after`. With `follow`, it keeps waiting for more."""
        for page in self._pages(session, after, follow):
            yield from page

    def _pages(self, session: str, after: int, follow: bool) -> Iterator[list[Happened]]:
        from orchestrator.verbs.read.conversation import ReadLog

        while True:
            log = self._call(ReadLog(session=session, after=after))
            session, after = log.session, after + len(log.events)
            if log.events:
                yield log.events
            elif not follow or self._tools.closing.wait(_POLL_SECONDS):
                return

    def history(self, session: str) -> list[HistoryEntry]:
        """Returns the whole conversation, including what compaction removed."""
        from orchestrator.verbs.read.conversation import ReadConversation

        found = []
        for line in self._call(ReadConversation(session=session)).lines:
            match item := line.content:
                case Message():
                    found.append(HistoryEntry(line.seq, item.origin, item.text, live=line.live))
                case Reply():
                    calls = [(call.name, call.arguments) for call in item.calls]
                    found.append(HistoryEntry(line.seq, "assistant", item.text, calls, live=line.live))
                case Result():
                    found.append(HistoryEntry(line.seq, "tool", item.text, error=item.error, live=line.live))
        return found

    def context(self, session: str) -> "Gauge":
        """Returns how full the context window is."""
        from orchestrator.verbs.context.usage import MeasureContext

        return self._call(MeasureContext(session=session)).gauge

    def cost(self, session: str) -> "Costs":
        """Returns the cost by model, call and sub-agent."""
        from orchestrator.verbs.read.conversation import ReadCosts

        return self._call(ReadCosts(session=session))

    def request(self, session: str, number: int) -> bytes:
        """Returns the exact body of a model request. Requests are numbered from 1."""
        from orchestrator.verbs.read.replay import ReadRequest

        return self._call(ReadRequest(session=session, number=number)).body

    def verify(self, session: str) -> None:
        """Raises SegueError if the session's log is damaged."""
        from orchestrator.verbs.read.replay import Verify

        if problem := self._call(Verify(session=session)).problem:
            raise SegueError(problem)

    def search(self, text: str, *, session: str | None = None, limit: int = 20) -> "list[Hit]":
        """Returns the newest events that contain the text."""
        from orchestrator.verbs.read.search import Search

        return list(self._call(Search(text=text, session=session, limit=limit)).hits)

    def why(self, session: str, text: str) -> "Story":
        """Returns when the text entered the context, and what removed it."""
        from orchestrator.verbs.read.replay import Why

        return self._call(Why(session=session, text=text))
