"""Searches the text of all sessions, without the slow step of decoding events into their classes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from eventstore.errors import StoreError
from eventstore.search_index import SearchIndex
from orchestrator.model.listing import Info
from orchestrator.queries import event_text
from orchestrator.queries.archive import Archive

BACKLOG = 500
"""Up to this many unindexed events are scanned directly."""


@dataclass(frozen=True)
class Hit:
    session: str
    title: str
    seq: int
    type: str
    source: str
    """`user`, `assistant`, `shell result`, `summary` and so on."""
    at: float
    excerpt: str
    exact: bool
    """False if the event has all the words, but not side by side."""


def index(archive: Archive) -> SearchIndex:
    return archive.reader.index(event_text.INDEX_VERSION)


def unindexed(archive: Archive) -> int:
    return index(archive).behind() if archive.open() else 0


def update_index(archive: Archive, stop: Callable[[], bool] = lambda: False) -> None:
    blob = archive.reader.blob
    index(archive).catch_up(
        lambda kind, body: event_text.normalised(event_text.source_and_text(kind, body, blob)[1]), stop
    )


def update_if_behind(archive: Archive, stop: Callable[[], bool] = lambda: False) -> None:
    """Updates the index if it is far behind. Failure is ignored, as it only slows a search."""
    with suppress(OSError, StoreError):
        if unindexed(archive) > BACKLOG:
            update_index(archive, stop)


def index_in_background(archive: Archive, stop: Callable[[], bool]) -> None:
    """Runs in an engine thread, so that the first search after a long run is quick."""
    with suppress(StoreError), closing(archive.reader):
        update_if_behind(archive, stop)


def search(archive: Archive, text: str, *, limit: int = 20, session: str | None = None) -> list[Hit]:
    """Returns the newest events that contain `text` or, if none does, all of its words."""
    needle = event_text.search_term(text)
    if archive.open() is None:
        return []
    update_if_behind(archive)
    words = list(dict.fromkeys(needle.split()))
    found = list(islice(_hits(archive, [needle], session), limit))
    return found if found or len(words) < 2 else list(islice(_hits(archive, words, session), limit))


def _hits(archive: Archive, needles: Sequence[str], session: str | None) -> Iterator[Hit]:
    reader = archive.reader
    # A session has its own events, and those that it took over by a fork, merge or transfer.
    within = reader.sources(session) | {session: 2**62} if session else None
    for stream, stored in index(archive).candidates(needles, within):
        source, text = event_text.source_and_text(stored.type, stored.body, reader.blob)
        compared = event_text.normalised(text)
        if all(needle in compared for needle in needles) and (within or archive.shows(stream)):
            listed, excerpt = reader.listing_row(stream), event_text.excerpt(text, max(needles, key=len))
            title = Info.of(listed).title if listed else ""
            yield Hit(stream, title, stored.seq, stored.type, source, stored.at, excerpt, len(needles) == 1)
