"""What can go wrong with the store. No error of a database's own gets out of this package."""


class StoreError(Exception):
    """`reason` names the cause. `remedy` is a sentence that holds in every front end."""

    def __init__(self, reason: str = "", remedy: str = "") -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy

    def __str__(self) -> str:
        return f"{self.reason} {self.remedy}".strip()


class Stale(StoreError):
    """Another writer has taken the stream over. The one that gets this must stop."""


class DiskFull(StoreError):
    """Nothing was written, and the same write can be tried again when there is room."""


class Unavailable(StoreError):
    """No server answers, or it gave up on a lock. Nothing was written, and the work can be tried again."""


class InDoubt(StoreError):
    """The answer to a commit was lost. `Writer.landed` finds out whether it took effect."""

    def __init__(self, reason: str = "", transaction: int = 0) -> None:
        super().__init__(reason, "Look before you try again.")
        self.transaction = transaction


class Unreadable(StoreError):
    """Reading it again would not help."""


class Damaged(Unreadable):
    """Something that was stored is missing or altered."""


class TooNew(Unreadable):
    """A newer release stored it. It is not damaged."""
