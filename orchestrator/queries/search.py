"""Finding text in any session. Nothing here imports pydantic, which would double the command's time."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from eventstore import search as indexes
from eventstore.reader import Reader
from orchestrator.queries import texts
from orchestrator.queries.archive import Archive

BACKLOG = 500
"""So many events are read quickly enough without an index."""
_ROW = "SELECT stream, seq, type, at, body FROM events"

_Row = tuple[str, int, str, float, bytes]


class Hit(NamedTuple):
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


def index_file(home: Path) -> Path:
    return home / "search.db"


def _index(archive: Archive) -> indexes.Index:
    return indexes.Index(index_file(archive.home), archive.reader, texts.EDITION)


def unindexed(archive: Archive) -> int:
    return _index(archive).behind() if archive.open() else 0


def update_index(archive: Archive, stop: Callable[[], bool] = lambda: False) -> None:
    blob = archive.reader.blob
    _index(archive).catch_up(lambda kind, body: texts.comparable(texts.words(kind, body, blob)[1]), stop)


def keep_up(archive: Archive, stop: Callable[[], bool] = lambda: False) -> None:
    """Updates the index if that is worth it and can be done: a search is right without it, only slower."""
    with suppress(OSError, sqlite3.Error):
        if unindexed(archive) > BACKLOG:
            update_index(archive, stop)


def index_at_leisure(home: Path, stop: Callable[[], bool]) -> None:
    """For a thread of the engine, so that the first search after a night's work is quick."""
    archive = Archive(home)
    with closing(archive.reader.connection):
        keep_up(archive, stop)


def search(archive: Archive, text: str, *, limit: int = 20, session: str | None = None) -> list[Hit]:
    """The newest events that hold `text` or, if none does, all of its words."""
    needle = texts.wanted(text)
    if archive.open() is None:
        return []
    keep_up(archive)
    try:
        return _search(archive, needle, limit, session)
    except sqlite3.DatabaseError:
        # If it is the log that is damaged and not the index, this raises again.
        indexes.drop(index_file(archive.home))
        return _search(archive, needle, limit, session)


def _search(archive: Archive, needle: str, limit: int, session: str | None) -> list[Hit]:
    words = list(dict.fromkeys(needle.split()))
    found = list(islice(_hits(archive, [needle], session), limit))
    return found if found or len(words) < 2 else list(islice(_hits(archive, words, session), limit))


def _hits(archive: Archive, needles: Sequence[str], session: str | None) -> Iterator[Hit]:
    reader = archive.reader
    for stream, seq, kind, at, body in _rows(archive, indexes.query(needles), session):
        source, text = texts.words(kind, body, reader.blob)
        compared = texts.comparable(text)
        if all(needle in compared for needle in needles):
            listed, excerpt = reader.listing_row(stream), texts.excerpt(text, max(needles, key=len))
            title = listed.listing_row["title"] if listed else ""
            yield Hit(stream, title, seq, kind, source, at, excerpt, len(needles) == 1)


def _rows(archive: Archive, query: str, session: str | None) -> Iterator[_Row]:
    """The events that may match, newest first."""
    execute = archive.reader.connection.execute
    within = _positions(archive.reader, session) if session else None
    with _index(archive).reading() as (reached, candidates):
        if not query or (within is not None and len(within) <= BACKLOG):
            reached = 0
        if within is None:
            yield from execute(f"{_ROW} WHERE position > ? ORDER BY position DESC", (reached,))
        else:
            for position in sorted((each for each in within if each > reached), reverse=True):
                yield from execute(f"{_ROW} WHERE position = ?", (position,))
        for position in candidates(query) if reached else ():
            if within is None or position in within:
                yield from execute(f"{_ROW} WHERE position = ?", (position,))


def _positions(reader: Reader, session: str) -> set[int]:
    """A session's own events, and those that it took over by a fork, merge or transfer."""
    found = "SELECT position FROM events WHERE stream = ? AND seq <= ?"
    spans = reader.sources(session) | {session: 2**62}
    return {row[0] for span in spans.items() for row in reader.connection.execute(found, span)}
