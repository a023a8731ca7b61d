"""What can go wrong with the store. Each message names the cause and the remedy."""


class StoreError(Exception):
    pass


class Stale(StoreError):
    """Another writer has taken the stream over. The one that gets this must stop."""


class Damaged(StoreError):
    """Something that was stored is missing or altered."""


class DiskFull(StoreError):
    """Nothing was written, and the same write can be tried again."""
