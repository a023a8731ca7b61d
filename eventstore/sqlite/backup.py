"""A copy of the store as it was at one moment, made while it is written to."""

import hashlib
import os
import tempfile
from contextlib import closing
from pathlib import Path

from eventstore.codec import digest
from eventstore.errors import Damaged, StoreError
from eventstore.records import Copied, Stored
from eventstore.sqlite.database import Database


def copy(store: Database, target: Path) -> Copied:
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


def _write(store: Database, draft: Path) -> Copied:
    try:
        # One read transaction, and only live rows: nothing deleted comes along.
        store.run("VACUUM INTO CAST(? AS TEXT)", os.fsencode(draft))
    except Damaged:
        raise
    except StoreError as error:
        # The error may well be about the copy's disk, so its words about the store's would mislead.
        cause = error.__context__
        raise StoreError(f"The backup could not be written ({cause}).", "Choose another place.") from None
    with closing(Database(draft)) as made:
        if (verdict := made.value("PRAGMA integrity_check(1)")) != "ok":
            raise Damaged(f"The copy does not read back ({verdict}).", "Try another disk.")
        [(events, blobs)] = made.rows("SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM blobs)")
        return Copied(made.column("SELECT id FROM streams WHERE seq"), events, blobs, _damage(made))


def _damage(store: Database) -> str | None:
    gaps = "SELECT id FROM streams WHERE seq != (SELECT count(*) FROM events WHERE stream = id) LIMIT 1"
    for (stream,) in store.each(gaps):
        return f"an event of {stream} is missing"
    events = "SELECT stream, digest, seq, type, version, at, CAST(body AS BLOB), topic FROM events"
    for stream, recorded, *fields in store.each(events):
        if digest(stream, Stored._make(fields)) != recorded:
            return f"event {fields[0]} of {stream} was altered"
    blobs = "SELECT name, min(stream), CAST(data AS BLOB) FROM blob_users LEFT JOIN blobs USING (name)"
    for name, stream, data in store.each(f"{blobs} GROUP BY name"):
        if data is None or hashlib.sha256(data).hexdigest() != name:
            return f"a blob of {stream} is missing or altered"
    return None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
