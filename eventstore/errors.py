"""What can go wrong with the store. Each message names the cause and the remedy."""


class StoreError(Exception):
    pass


class Stale(StoreError):
    """Another writer has taken the stream over. The one that gets this must stop."""


class Damaged(StoreError):
    """Something that was stored is missing or altered."""


class DiskFull(StoreError):
    """Nothing was written, and the same write can be tried again."""


def means_no_room(error: BaseException) -> bool:
    """SQLite reports a full disk in several ways, depending on which of its files could not grow."""
    names = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_FSYNC")
    return getattr(error, "sqlite_errorname", "") in names
