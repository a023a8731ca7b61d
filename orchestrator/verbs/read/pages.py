"""The `ReadPage` verb reads a conversation backwards, one page at a time, however long it is."""

from collections.abc import Iterator

from eventstore.reader import Reader
from orchestrator.model.errors import BadInput
from orchestrator.model.items import ToolResult
from orchestrator.queries.rows import Row as Row
from orchestrator.queries.rows import rows_of as rows_of
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.transcripts.contract import Marker
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, SessionRequest

PAGE = 24
_BATCH = 64


class EventRange(Data):
    """A range of one session's events that has not been read yet."""

    session: str
    upto: int
    held: dict[str, int] = {}
    """The events that an earlier part of the conversation shows already."""


class Page(Data):
    seq: int
    """The session's latest event."""
    rows: list[Row]
    """Oldest first. A result is never parted from its call."""
    earlier: list[EventRange]
    """The cursor for the previous page. It is empty at the start of the conversation."""


class ReadPage(SessionRequest, access="read"):
    """Returns a conversation's last rows, including those that it inherited by a fork or a merge."""

    earlier: Allowed[list[EventRange] | None] = None

    def handle(self, connection: Connection) -> Page:
        session, reader = connection.archive.resolve(self.session), connection.archive.reader
        seq = head.seq if (head := reader.head(session)) else 0
        if self.earlier:
            own = reader.sources(session) | {session: seq}
            if any(each.upto > own.get(each.session, 0) for each in self.earlier):
                raise BadInput(f"That page is no part of session {session}.")
        rows, unmatched = list[Row](), False
        unread = [EventRange(session=session, upto=seq)] if self.earlier is None else list(self.earlier)
        while unread:
            stretch = unread.pop()
            for number, event in _backwards(reader, stretch):
                if (found := rows_of(event)) and len(rows) >= PAGE * (20 if unmatched else 1):
                    rest = stretch.model_copy(update={"upto": number})
                    return Page(seq=seq, rows=rows[::-1], earlier=[*unread, rest])
                rows += reversed(found)
                unmatched = next(
                    (isinstance(r, ToolResult) for r in found if not isinstance(r, Marker)), unmatched
                )
                if isinstance(event, e.ContextAdopted):
                    held = dict(stretch.held)
                    _mark_shown(reader, stretch.session, number - 1, held)
                    unread.append(stretch.model_copy(update={"upto": number - 1}))
                    unread.append(EventRange(session=event.source, upto=event.at, held=held))
                    break
        return Page(seq=seq, rows=rows[::-1], earlier=[])


def _backwards(reader: Reader, stretch: EventRange) -> Iterator[tuple[int, e.Event]]:
    floor = stretch.held.get(stretch.session, 0)
    for end in range(stretch.upto, floor, -_BATCH):
        for stored in reversed(reader.events(stretch.session, max(floor, end - _BATCH), end)):
            if stored.type != "request_sent":
                yield stored.seq, decode(stored)


def _mark_shown(reader: Reader, stream: str, upto: int, held: dict[str, int]) -> None:
    if upto <= (floor := held.get(stream, 0)):
        return
    held[stream] = upto
    for stored in reader.scan(stream, ["context_adopted"], floor, upto):
        if isinstance(event := decode(stored), e.ContextAdopted):
            _mark_shown(reader, event.source, event.at, held)
