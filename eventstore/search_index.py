"""`SearchIndex` is a trigram index that narrows a text search to the events that might match.

The caller reads those events to confirm, so the index stores no text or offsets and stays small. It has its
own SQLite file, so it never delays a commit. Without that file a search is slower, but still correct.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from typing import Any

from eventstore.compression import Compressor
from eventstore.dialect import Database
from eventstore.errors import StoreError
from eventstore.records import StoredEvent
from eventstore.sqlite.database import Sqlite

TextOf = Callable[[str, bytes], str]
"""Returns an event's searchable text, given its type and body."""

_BATCH_EVENTS = 20_000
_BATCH_CHARACTERS = 4_000_000
_MAX_TRIGRAMS = 32
_FEW_EVENTS = 500
_PAGE = 200
_EVENTS = "SELECT position, stream, seq, type, version, at, body, topic FROM events"
_PIECES = """CREATE VIRTUAL TABLE IF NOT EXISTS pieces USING fts5(
    text, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1'
)"""


def _as_latin1(text: str) -> str:
    """Maps each UTF-8 byte to one character, so that a single Chinese character is a whole trigram."""
    return text.encode(errors="replace").replace(b"\0", b" ").decode("latin-1")


def _query(words: Sequence[str]) -> str:
    """Returns the FTS5 query, which is empty if the words are too short to look up."""
    spelled = list(map(_as_latin1, words))
    pieces = list(dict.fromkeys(word[at : at + 3] for word in spelled for at in range(len(word) - 2)))
    quoted = (piece.replace('"', '""') for piece in pieces[:: len(pieces) // _MAX_TRIGRAMS + 1])
    return " ".join(f'"{piece}"' for piece in quoted)


class SearchIndex:
    def __init__(self, log: Database, compressor: Compressor, edition: int) -> None:
        self._path, self._log, self._edition = log.folder / "search.db", log, edition
        self._plain = compressor.decompress

    def behind(self) -> int:
        """Returns about how many events are not indexed yet."""
        return int(self._log.value("SELECT max(position) FROM events") or 0) - self._reached()

    def _open(self, mode: str = "ro") -> closing[Sqlite]:
        return closing(Sqlite(self._path, mode, timeout=10))

    def _reached(self) -> int:
        with suppress(StoreError), self._open() as index:
            return self._last_in(index)
        return 0

    def _last_in(self, index: Database) -> int:
        """Returns the last indexed position, or 0 if the index is of another log, as after a restore."""
        for edition, position, digest in index.rows("SELECT edition, position, digest FROM reached"):
            if self._log.value("SELECT 1 FROM events WHERE position = ?1 AND digest = ?2", position, digest):
                return int(position) if edition == self._edition else 0
        return 0

    def candidates(
        self, words: Sequence[str], within: Mapping[str, int] | None = None
    ) -> Iterator[tuple[str, StoredEvent]]:
        """Yields every event with all the words, and maybe others, newest first, with its stream.

        `within` limits the search to some streams, and gives the last event to search in each.
        """
        span = "SELECT position FROM events WHERE stream = ?1 AND seq <= ?2"
        only = {position for each in (within or {}).items() for position in self._log.column(span, *each)}
        query = _query(words) if within is None or len(only) > _FEW_EVENTS else ""
        reached, matches = 0, []
        if query:
            # Without a sound index, everything counts as not indexed yet.
            with suppress(StoreError), self._open() as index:
                last = self._last_in(index)
                found = "SELECT rowid FROM pieces WHERE pieces MATCH ? AND rowid <= ? ORDER BY rowid DESC"
                reached, matches = last, index.column(found, query, last)
        if within is None:
            newer = f"{_EVENTS} WHERE position > ?1 AND position < ?2 ORDER BY position DESC LIMIT {_PAGE}"
            below = 2**62
            while page := self._log.rows(newer, reached, below):
                yield from map(self._event, page)
                below = page[-1][0]
        else:
            matches = sorted({each for each in only if each > reached} | only & {*matches}, reverse=True)
        for position in matches:
            yield from map(self._event, self._log.rows(f"{_EVENTS} WHERE position = ?1", position))

    def _event(self, row: Sequence[Any]) -> tuple[str, StoredEvent]:
        _, stream, seq, kind, version, at, body, topic = row
        return stream, StoredEvent(seq, kind, version, at, self._plain(body), topic)

    def catch_up(self, text_of: TextOf, stop: Callable[[], bool] = lambda: False) -> None:
        """Indexes new events, unless another process is already doing so."""
        with suppress(TimeoutError):
            while not stop():
                with self._locked(timeout=0):
                    if not self._add_batch(text_of, stop):
                        return
                time.sleep(0.01)  # A `drop` that waits for the lock gets it now.

    def _add_batch(self, text_of: TextOf, stop: Callable[[], bool]) -> bool:
        if not (reached := self._reached()):
            self._unlink()
        new = """SELECT position, type, body, digest FROM events
            WHERE position > ?1 AND position <= ?2 ORDER BY position LIMIT ?3"""
        texts, size, last = [], 0, None
        for position, kind, body, digest in self._log.each(
            new, reached, self._log.stable_position(), _BATCH_EVENTS
        ):
            last = (self._edition, position, digest)
            if text := text_of(kind, self._plain(body)):
                texts.append((position, _as_latin1(text)))
                if (size := size + len(text)) > _BATCH_CHARACTERS or stop():
                    break
        if last is None:
            return False
        self._path.touch(mode=0o600)
        with self._open("rw") as index:
            index.run("BEGIN")
            index.run(_PIECES)
            index.run(
                "CREATE TABLE IF NOT EXISTS reached (only INTEGER PRIMARY KEY, edition, position, digest)"
            )
            for row in texts:
                index.run("INSERT INTO pieces (rowid, text) VALUES (?, ?)", *row)
            index.run("REPLACE INTO reached VALUES (1, ?, ?, ?)", *last)
            index.run("COMMIT")
        return True

    def drop(self) -> None:
        with self._locked(timeout=-1):
            self._unlink()

    def _unlink(self) -> None:
        self._path.unlink(missing_ok=True)
        self._path.with_name(f"{self._path.name}-journal").unlink(missing_ok=True)

    def _locked(self, timeout: float) -> AbstractContextManager[object]:
        from filelock import FileLock  # It imports asyncio, which most searches can do without.

        return FileLock(self._path.with_suffix(".lock"), timeout, mode=0o600, poll_interval=0.002)
