"""Finds the sessions that match a filter, a page at a time, through the listing's index.

The index only proposes. Each session is checked against its row, together with the few that the index cannot
know: queued ones, parked ones, and those of a store that no engine of this release has opened yet.
"""

import heapq
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from eventstore.codec import pack, unpack
from eventstore.reader import Reader
from eventstore.records import FIRST, Cursor, ListingEntry
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter
from orchestrator.model.listing import AGE, Info, is_session

Found = tuple[Cursor, Info]
_QUEUED = 2**52
"""A queued session ranks above every one that has begun."""
_READ_AT_ONCE = 1000


def info_of(listed: ListingEntry) -> Info:
    info = Info.of(listed)
    if listed.parked:
        return replace(info, status="failed", outcome="failed", reason=listed.parked, remedy=None)
    return info


def unstarted(reader: Reader, session: str) -> Found | None:
    """Describes a queued session from its start command, as it has no events yet."""
    if (head := reader.head(session)) and not head.seq:
        for position, envelope in reader.inbox(session):
            if envelope.type == "start":
                body = pack(unpack(envelope.body)["setup"] | {"reason": "Queued."})
                info = info_of(ListingEntry(session, head.due, head.parked, body))
                return Cursor(float(_QUEUED + position), session), info
    return None


def queued(reader: Reader) -> list[Found]:
    starting = dict.fromkeys(filter(is_session, (each.stream for each in reader.open_commands("start"))))
    return sorted((found for each in starting if (found := unstarted(reader, each))), key=_cursor)


def find(
    reader: Reader,
    wanted: SessionFilter,
    more: Sequence[str] = (),
    below: Cursor = FIRST,
    expected: int = _READ_AT_ONCE,
) -> Iterator[Found]:
    """Yields the matches that also have the terms `more`, newest first. Use it within a snapshot.

    They are ordered by when they began or, if the filter has an age, by their last event.
    """
    terms, order, before = [*more, *wanted.terms()], None, math.inf
    if wanted.older_than is not None:
        order, before = AGE, time.time() - wanted.older_than
        below = min(below, Cursor(before))
    unknown = [(cursor, info_of(listed)) for cursor, listed in reader.unfindable()]
    if order:
        unknown = [(Cursor(info.updated, info.session), info) for _, info in unknown]
    else:
        unknown += queued(reader)
    seen = {info.session for _, info in unknown}

    def indexed(below: Cursor) -> Iterator[Found]:
        size = min(expected, _READ_AT_ONCE)
        while page := reader.find(terms, order, below, size):
            yield from ((cursor, info_of(listed)) for cursor, listed in page if listed.stream not in seen)
            below, size = page[-1][0], _READ_AT_ONCE

    unknown = sorted((each for each in unknown if each[0] < below), key=_cursor, reverse=True)
    known = indexed(below) if reader.has_terms() else ()
    for cursor, info in heapq.merge(unknown, known, key=_cursor, reverse=True):
        if info.updated < before and info.terms().keys() >= {*terms}:
            yield cursor, info


def _cursor(found: Found) -> Cursor:
    return found[0]


def cursor_text(cursor: Cursor, wanted: SessionFilter) -> str:
    return f"{_order_mark(wanted)}{cursor.rank!r}_{cursor.stream}"


def read_cursor(text: str | None, wanted: SessionFilter) -> Cursor:
    if text is None:
        return FIRST
    rank, _, stream = text[1:].partition("_")
    with suppress(ValueError):
        if text.startswith(_order_mark(wanted)) and is_session(stream) and math.isfinite(float(rank)):
            return Cursor(float(rank), stream)
    raise BadInput("That is not a cursor of this listing.", "Give the one that came with the previous page.")


def _order_mark(wanted: SessionFilter) -> str:
    return "s" if wanted.older_than is None else "a"
