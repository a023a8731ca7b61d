"""A copy of the store as it was at one moment, made while it is written to."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from eventstore.dialect import Database
from eventstore.errors import Damaged, StoreError, Unavailable
from eventstore.records import Copied
from eventstore.sql import copying
from eventstore.sqlite.database import Sqlite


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
        _take(store, draft)
    except (Damaged, Unavailable):
        raise
    except StoreError as error:
        # The error may well be about the copy's disk, so its words about the store's would mislead.
        cause = error.__context__ or error.reason
        raise StoreError(f"The backup could not be written ({cause}).", "Choose another place.") from None
    with closing(Sqlite(draft)) as made:
        if (verdict := made.value("PRAGMA integrity_check(1)")) != "ok":
            raise Damaged(f"The copy does not read back ({verdict}).", "Try another disk.")
        return copying.examine(made)


def _take(store: Database, draft: Path) -> None:
    """One read transaction, and only live rows: nothing deleted comes along."""
    if isinstance(store, Sqlite):
        store.run("VACUUM INTO CAST(?1 AS TEXT)", os.fsencode(draft))
        return
    from eventstore.sqlite.writable import WritableSqlite  # Its libraries would slow every listing.

    with closing(WritableSqlite(draft)) as made, store.snapshot():
        copying.fill(store, made, lambda *_: None)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
