"""These verbs read a conversation backwards, one page at a time, however long it is, and its images."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from eventstore.reader import Reader
from eventstore.records import StoredEvent
from orchestrator.model.errors import BadInput
from orchestrator.model.items import IMAGE_TYPES, ToolResult
from orchestrator.queries.rows import Row as Row
from orchestrator.queries.rows import item_of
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


class Place(NamedTuple):
    """The event that made a row."""

    session: str
    seq: int
    at: float


class Page(Data):
    seq: int
    """The session's latest event."""
    rows: list[Row]
    """Oldest first. A result is never parted from its call."""
    earlier: list[EventRange]
    """The cursor for the previous page. It is empty at the start of the conversation."""
    places: list[Place] = []
    """One for each row."""
    upto: int = 0
    """The last event that a page without a cursor covers."""


class ReadPage(SessionRequest, access="read"):
    """Returns a conversation's last rows, including those that it inherited by a fork or a merge."""

    earlier: Allowed[list[EventRange] | None] = None
    around: Allowed[int | None] = Field(default=None, ge=1, lt=2**62)
    """Return the page that has this event in its middle, and not the last."""
    size: Allowed[int] = Field(default=PAGE, ge=1, le=1000)

    def handle(self, connection: Connection) -> Page:
        session, reader = connection.archive.resolve(self.session), connection.archive.reader
        seq = head.seq if (head := reader.head(session)) else 0
        if self.earlier:
            own = reader.sources(session) | {session: seq}
            if any(each.upto > own.get(each.session, 0) for each in self.earlier):
                raise BadInput(f"That page is no part of session {session}.")
        upto = _page_end(reader, session, self.around, seq, self.size // 2) if self.around else seq
        unread = [EventRange(session=session, upto=upto)] if self.earlier is None else list(self.earlier)
        found = list(self._rows(reader, unread))[::-1]
        rows, places = [row for row, _ in found], [place for _, place in found]
        return Page(seq=seq, rows=rows, earlier=unread, places=places, upto=upto)

    def _rows(self, reader: Reader, unread: list[EventRange]) -> Iterator[tuple[Row, Place]]:
        """Yields a page's rows, newest first, and leaves what comes before them in `unread`."""
        count, unmatched = 0, False
        while unread:
            stretch = unread.pop()
            for stored, event in _backwards(reader, stretch):
                if (found := rows_of(event)) and count >= self.size * (20 if unmatched else 1):
                    unread.append(stretch.model_copy(update={"upto": stored.seq}))
                    return
                yield from ((row, Place(stretch.session, stored.seq, stored.at)) for row in reversed(found))
                count += len(found)
                unmatched = next(
                    (isinstance(r, ToolResult) for r in found if not isinstance(r, Marker)), unmatched
                )
                if isinstance(event, e.ContextAdopted):
                    held = dict(stretch.held)
                    _mark_shown(reader, stretch.session, stored.seq - 1, held)
                    unread.append(stretch.model_copy(update={"upto": stored.seq - 1}))
                    unread.append(EventRange(session=event.source, upto=event.at, held=held))
                    break


def _page_end(reader: Reader, session: str, around: int, last: int, rows: int) -> int:
    """Returns the event before the first message or reply that is so many rows after `around`."""
    for start in range(around, last, _BATCH):
        for stored in reader.events(session, start, start + _BATCH):
            item = item_of(event := decode(stored))
            if rows <= 0 and item and not isinstance(item, ToolResult):
                return stored.seq - 1
            rows -= len(rows_of(event))
    return last


def _backwards(reader: Reader, stretch: EventRange) -> Iterator[tuple[StoredEvent, e.Event]]:
    floor = stretch.held.get(stretch.session, 0)
    for end in range(stretch.upto, floor, -_BATCH):
        for stored in reversed(reader.events(stretch.session, max(floor, end - _BATCH), end)):
            if stored.type != "request_sent":
                yield stored, decode(stored)


def _mark_shown(reader: Reader, stream: str, upto: int, held: dict[str, int]) -> None:
    if upto <= (floor := held.get(stream, 0)):
        return
    held[stream] = upto
    for stored in reader.scan(stream, ["context_adopted"], floor, upto):
        if isinstance(event := decode(stored), e.ContextAdopted):
            _mark_shown(reader, event.source, event.at, held)


class StoredImage(Data):
    media_type: str
    data: bytes


class ReadImage(SessionRequest, access="read"):
    """Returns an image of the message or the tool result in event `seq`."""

    seq: Allowed[int] = Field(ge=1, lt=2**62)
    blob: Allowed[str]

    def handle(self, connection: Connection) -> StoredImage:
        session, reader = connection.archive.resolve(self.session), connection.archive.reader
        for stored in reader.events(session, self.seq - 1, self.seq):
            for row in rows_of(decode(stored)):
                for image in () if isinstance(row, Marker) else row.images:
                    if image.blob == self.blob and image.media_type in IMAGE_TYPES:
                        return StoredImage(media_type=image.media_type, data=reader.blob(image.blob))
        raise BadInput(f"Event {self.seq} has no such image.", code="not_found")
