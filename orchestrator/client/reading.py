"""This module holds the read-only `Client` methods, such as `history` and `cost`. None needs an engine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, cast

from orchestrator.client import verbs
from orchestrator.client.base import ClientBase, worded_for_programs
from orchestrator.client.steps import Blocking, Mailbox, Steps
from orchestrator.client.typed_events import Event
from orchestrator.model.errors import SegueError
from orchestrator.model.filters import SessionFilter, age
from orchestrator.model.items import Message, Reply, ToolResult
from orchestrator.model.labels import checked
from orchestrator.model.listing import Info
from orchestrator.model.statuses import Status
from orchestrator.transport.watcher import Closed
from orchestrator.verbs.read.listing import ListSessions
from orchestrator.verbs.run.cursors import Cursor
from orchestrator.verbs.run.follow import Happened

if TYPE_CHECKING:
    from orchestrator.context.gauge import Gauge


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


class SessionPage(list[Info]):
    cursor: str | None
    """Pass it to `sessions`, with the same filter, for the older ones. None if there are none."""


class ReadMethods(ClientBase):
    def sessions(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        status: Status | None = None,
        older_than: str | float | timedelta | None = None,
        version: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> SessionPage:
        """Lists sessions, oldest first, each followed by its sub-agents. `limit` keeps the newest.

        With a filter it lists only the matches, at any depth. `older_than` is the time since the last event.
        """
        wanted = SessionFilter(checked(labels), status, age(older_than), version)
        listing = self._call(ListSessions(filter=wanted, limit=limit, cursor=cursor))
        page = SessionPage(info for _, info in listing.rows)
        page.cursor = listing.cursor
        return page

    def events(self, session: str, after: int = 0, follow: bool = True) -> Iterator[Event]:
        """Yields the events after number `after`. With `follow`, it keeps waiting for more."""
        return cast("Iterator[Event]", Blocking(self._event_steps(session, after, follow)))

    def _event_steps(self, session: str, after: int, follow: bool) -> Steps[Happened]:
        while True:
            log = self._call(verbs.conversation.ReadLog(session=session, after=after))
            session, after = log.session, after + len(log.events)
            if log.events:
                yield log.events
                continue
            if not follow:
                return
            try:
                with worded_for_programs(), self._watcher.listening((mailbox := Mailbox()).put) as key:
                    self._watcher.follow(key, Cursor(session=session, after=after))
                    while not (progress := mailbox.take()) or not progress.last:
                        after += len(progress.events) if progress else 0
                        yield progress.events if progress else mailbox
                    after += len(progress.events)
                    yield progress.events
            except Closed:
                return

    def history(self, session: str) -> list[HistoryEntry]:
        """Returns the whole conversation, including what compaction removed."""
        found = []
        for line in self._call(verbs.conversation.ReadConversation(session=session)).lines:
            match item := line.content:
                case Message():
                    found.append(HistoryEntry(line.seq, item.origin, item.text, live=line.live))
                case Reply():
                    calls = [(call.name, call.arguments) for call in item.calls]
                    found.append(HistoryEntry(line.seq, "assistant", item.text, calls, live=line.live))
                case ToolResult():
                    found.append(HistoryEntry(line.seq, "tool", item.text, error=item.error, live=line.live))
        return found

    def context(self, session: str) -> "Gauge":
        """Returns how full the context window is."""
        return self._call(verbs.usage.MeasureContext(session=session)).gauge

    def cost(self, session: str) -> "verbs.conversation.Costs":
        """Returns the cost by model, call and sub-agent."""
        return self._call(verbs.conversation.ReadCosts(session=session))

    def request(self, session: str, number: int) -> bytes:
        """Returns the exact body of a model request. Requests are numbered from 1."""
        return self._call(verbs.replay.ReadRequest(session=session, number=number)).body

    def verify(self, session: str) -> None:
        """Raises SegueError if the session's log is damaged."""
        if problem := self._call(verbs.replay.Verify(session=session)).problem:
            raise SegueError(problem)

    def search(self, text: str, *, session: str | None = None, limit: int = 20) -> "list[verbs.search.Hit]":
        """Returns the newest events that contain the text."""
        return list(self._call(verbs.search.Search(text=text, session=session, limit=limit)).hits)

    def why(self, session: str, text: str) -> "verbs.replay.Story":
        """Returns when the text entered the context, and what removed it."""
        return self._call(verbs.replay.Why(session=session, text=text))
