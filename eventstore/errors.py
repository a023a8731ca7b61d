"""These are the event store's exceptions. A database driver's own errors never leave this package."""


class StoreError(Exception):
    """The base error. `reason` says what went wrong, and `remedy` what to do, in any front end."""

    def __init__(self, reason: str = "", remedy: str = "") -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy

    def __str__(self) -> str:
        return f"{self.reason} {self.remedy}".strip()


class Stale(StoreError):
    """Another writer has taken over the stream, so this writer must stop."""


class DiskFull(StoreError):
    """The disk is full. Nothing was written, and the write can be retried."""


class Unavailable(StoreError):
    """The server is unreachable, or a lock timed out. Nothing was written, and the work can be retried."""


class InDoubt(StoreError):
    """The connection was lost during a commit. `Writer.landed` finds out whether it took effect."""

    def __init__(self, reason: str = "", transaction: int = 0) -> None:
        super().__init__(reason, "Check whether it was, before you try again.")
        self.transaction = transaction


class Unreadable(StoreError):
    """Stored data cannot be read, and a retry would not help."""


class Damaged(Unreadable):
    """Stored data is missing or altered."""


class TooNew(Unreadable):
    """The data was written by a newer release."""
