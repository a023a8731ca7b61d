"""A search index in a file of its own, so that it never holds up a commit and can be deleted at any time.

It only narrows a search down: it names the events that hold every three-byte piece of the words, and the
caller reads those to be sure. So it keeps no text and no positions, which makes it small.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from eventstore.reader import Reader

TextOf = Callable[[str, bytes], str]
"""The searchable text of an event, from its type and body."""

_BATCH_EVENTS = 20_000
_BATCH_CHARACTERS = 4_000_000
_MOST_PIECES = 32
_SCHEMA = """
    CREATE VIRTUAL TABLE IF NOT EXISTS pieces USING fts5(
        text, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1'
    );
    CREATE TABLE IF NOT EXISTS reached (only INTEGER PRIMARY KEY, edition, position, digest);
"""


def _spelled(text: str) -> str:
    """One character for each byte, so that a single Chinese character is a whole piece."""
    return text.encode(errors="replace").replace(b"\0", b" ").decode("latin-1")


def query(words: Sequence[str]) -> str:
    """What `Index.candidates` takes. It is empty if the words are too short to look up."""
    spelled = list(map(_spelled, words))
    pieces = list(dict.fromkeys(word[at : at + 3] for word in spelled for at in range(len(word) - 2)))
    quoted = (piece.replace('"', '""') for piece in pieces[:: len(pieces) // _MOST_PIECES + 1])
    return " ".join(f'"{piece}"' for piece in quoted)


class Index:
    def __init__(self, path: Path, store: Reader, edition: int = 1) -> None:
        """An index of another `edition` holds other text, and is made again."""
        self._path, self._store, self._edition = path, store, edition

    def behind(self) -> int:
        """About how many events are not indexed yet."""
        with self.reading() as (reached, _):
            last = self._store.connection.execute("SELECT max(position) FROM events").fetchone()[0]
            return int(last or 0) - reached

    @contextmanager
    def reading(self) -> Iterator[tuple[int, Callable[[str], Iterator[int]]]]:
        """The last position indexed, and the candidates up to there for a `query`, newest first."""
        connection, reached = None, 0
        try:
            connection = sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=ro", uri=True, timeout=10)
            reached = self._reached(connection)
        except sqlite3.Error:
            pass  # Without an index, everything counts as not indexed yet.

        def candidates(wanted: str) -> Iterator[int]:
            if connection and reached:
                found = "SELECT rowid FROM pieces WHERE pieces MATCH ? AND rowid <= ? ORDER BY rowid DESC"
                yield from (row[0] for row in connection.execute(found, (wanted, reached)))

        try:
            yield reached, candidates
        finally:
            if connection:
                connection.close()

    def catch_up(self, text_of: TextOf, stop: Callable[[], bool] = lambda: False) -> None:
        """Indexes what is new. It leaves that to another process that is at it already."""
        while not stop():
            with _locked(self._path, wait=False) as held:
                if not held or not self._add_batch(text_of, stop):
                    return
            time.sleep(0.005)  # A `drop` that waits for the lock gets it now.

    def _add_batch(self, text_of: TextOf, stop: Callable[[], bool]) -> bool:
        with self.reading() as (reached, _):
            if not reached:
                _unlink(self._path)
        rows = self._store.connection.execute(
            "SELECT position, type, body, digest FROM events WHERE position > ? ORDER BY position LIMIT ?",
            (reached, _BATCH_EVENTS),
        )
        texts, size, last = [], 0, None
        with closing(rows):
            for position, kind, body, digest in rows:
                last = (self._edition, position, digest)
                if text := text_of(kind, body):
                    texts.append((position, _spelled(text)))
                    if (size := size + len(text)) > _BATCH_CHARACTERS or stop():
                        break
        if last is None:
            return False
        self._path.touch(mode=0o600)
        with closing(sqlite3.connect(self._path, timeout=10)) as connection:
            connection.executescript(_SCHEMA)
            with connection:
                connection.executemany("INSERT INTO pieces (rowid, text) VALUES (?, ?)", texts)
                connection.execute("REPLACE INTO reached VALUES (1, ?, ?, ?)", last)
        return True

    def _reached(self, connection: sqlite3.Connection) -> int:
        """0 if the index is of another log, as it is after a restore."""
        for edition, position, digest in connection.execute("SELECT edition, position, digest FROM reached"):
            same = "SELECT 1 FROM events WHERE position = ? AND digest = ?"
            if self._store.connection.execute(same, (position, digest)).fetchall():
                return int(position) if edition == self._edition else 0
        return 0


def drop(path: Path) -> None:
    with _locked(path, wait=True):
        _unlink(path)


def _unlink(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[bool]:
    with open(os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held
