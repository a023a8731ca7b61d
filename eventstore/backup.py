"""`copy` writes a consistent backup of the event store to a SQLite file, while the store is in use."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from eventstore import copying
from eventstore.dialect import Database
from eventstore.errors import Damaged, StoreError, Unavailable
from eventstore.records import CopyReport
from eventstore.sqlite.database import Sqlite


def copy(store: Database, target: Path) -> CopyReport:
    """Raises `FileExistsError` if `target` exists. The file stays empty until the backup is complete."""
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


def _write(store: Database, draft: Path) -> CopyReport:
    try:
        _take(store, draft)
    except (Damaged, Unavailable):
        raise
    except StoreError as error:
        # The error names the store's disk, but the backup's disk may be the one at fault.
        cause = error.__context__ or error.reason
        raise StoreError(f"The backup could not be written ({cause}).", "Choose another place.") from None
    with closing(Sqlite(draft)) as made:
        if (verdict := made.value("PRAGMA integrity_check(1)")) != "ok":
            raise Damaged(f"The copy does not read back ({verdict}).", "Try another disk.")
        return copying.verify(made)


def _take(store: Database, draft: Path) -> None:
    """Copies the live rows in one read transaction, so no deleted data is included."""
    if isinstance(store, Sqlite):
        store.run("VACUUM INTO CAST(?1 AS TEXT)", os.fsencode(draft))
        return
    from eventstore.sqlite.writable import WritableSqlite  # Its libraries would slow every listing.

    with closing(WritableSqlite(draft)) as made, store.snapshot():
        copying.copy_rows(store, made, lambda *_: None)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
