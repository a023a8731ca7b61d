"""A copy of the store as it was at one moment, made while it is written to."""

import hashlib
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from eventstore.codec import digest
from eventstore.errors import Damaged, StoreError
from eventstore.reader import Reader
from eventstore.records import Stored


class Copied(NamedTuple):
    streams: list[str]
    events: int
    blobs: int
    damage: str | None
    """The first thing that is wrong in the copy, and so in the store. The rest is still worth having."""


def copy(store: Reader, target: Path) -> Copied:
    """Raises FileExistsError rather than overwrite. `target` is empty until it is whole."""
    os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".segue-backup-") as folder:
            draft = Path(folder, "draft").absolute()
            draft.touch(mode=0o600)
            copied = _write(store, draft)
            _sync(draft)
            draft.replace(target)
    except BaseException:
        target.unlink()
        raise
    _sync(target.parent)
    return copied


def _write(store: Reader, draft: Path) -> Copied:
    try:
        # One read transaction, and only live rows: nothing deleted comes along.
        store.connection.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(draft),))
    except sqlite3.OperationalError as error:
        raise StoreError(f"The backup could not be written ({error}). Choose another place.") from None
    with closing(sqlite3.connect(draft)) as connection:
        [(verdict,)] = connection.execute("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise Damaged(f"The copy does not read back ({verdict}). Try another disk.")
        [counts] = connection.execute("SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM blobs)")
        reader = Reader(connection)
        return Copied(reader.streams(), counts[0], counts[1], _damage(reader))


def _damage(store: Reader) -> str | None:
    execute = store.connection.execute
    gaps = "SELECT id FROM streams WHERE seq != (SELECT count(*) FROM events WHERE stream = id) LIMIT 1"
    for (stream,) in execute(gaps):
        return f"an event of {stream} is missing"
    events = "SELECT stream, digest, seq, type, version, at, CAST(body AS BLOB), topic FROM events"
    for stream, recorded, *fields in execute(events):
        if digest(stream, Stored._make(fields)) != recorded:
            return f"event {fields[0]} of {stream} was altered"
    blobs = "SELECT name, min(stream), CAST(data AS BLOB) FROM blob_users LEFT JOIN blobs USING (name)"
    for name, stream, data in execute(f"{blobs} GROUP BY name"):
        if data is None or hashlib.sha256(data).hexdigest() != name:
            return f"a blob of {stream} is missing or altered"
    return None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
