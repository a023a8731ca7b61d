"""Finding text in any session. Nothing here decodes an event, which would slow the command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from eventstore.errors import StoreError
from eventstore.search_index import SearchIndex
from orchestrator.model.listing import Info
from orchestrator.queries import texts
from orchestrator.queries.archive import Archive

BACKLOG = 500
"""So many events are read quickly enough without an index."""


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
    return archive.reader.index(texts.EDITION)


def unindexed(archive: Archive) -> int:
    return index(archive).behind() if archive.open() else 0


def update_index(archive: Archive, stop: Callable[[], bool] = lambda: False) -> None:
    blob = archive.reader.blob
    index(archive).catch_up(lambda kind, body: texts.comparable(texts.words(kind, body, blob)[1]), stop)


def keep_up(archive: Archive, stop: Callable[[], bool] = lambda: False) -> None:
    """Updates the index if that is worth it and can be done: a search is right without it, only slower."""
    with suppress(OSError, StoreError):
        if unindexed(archive) > BACKLOG:
            update_index(archive, stop)


def index_at_leisure(archive: Archive, stop: Callable[[], bool]) -> None:
    """For a thread of the engine, so that the first search after a night's work is quick."""
    with suppress(StoreError), closing(archive.reader):
        keep_up(archive, stop)


def search(archive: Archive, text: str, *, limit: int = 20, session: str | None = None) -> list[Hit]:
    """The newest events that hold `text` or, if none does, all of its words."""
    needle = texts.wanted(text)
    if archive.open() is None:
        return []
    keep_up(archive)
    words = list(dict.fromkeys(needle.split()))
    found = list(islice(_hits(archive, [needle], session), limit))
    return found if found or len(words) < 2 else list(islice(_hits(archive, words, session), limit))


def _hits(archive: Archive, needles: Sequence[str], session: str | None) -> Iterator[Hit]:
    reader = archive.reader
    # A session has its own events, and those that it took over by a fork, merge or transfer.
    within = reader.sources(session) | {session: 2**62} if session else None
    for stream, stored in index(archive).candidates(needles, within):
        source, text = texts.words(stored.type, stored.body, reader.blob)
        compared = texts.comparable(text)
        if all(needle in compared for needle in needles) and (within or archive.shows(stream)):
            listed, excerpt = reader.listing_row(stream), texts.excerpt(text, max(needles, key=len))
            title = Info.of(listed).title if listed else ""
            yield Hit(stream, title, stored.seq, stored.type, source, stored.at, excerpt, len(needles) == 1)
