"""This module tracks the calls that wait for a slot or a predicate, and so have not begun.

A session that is told so can give the call to another program after a crash. That costs two commits, so it
is told only of a wait that lasts.
"""

import threading
import time

Key = tuple[str, int]

_BRIEF_SECONDS = 0.2


class Delays:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._since: dict[Key, float] = {}
        self._told: set[Key] = set()

    def add(self, key: Key) -> None:
        with self._lock:
            self._since[key] = time.monotonic()

    def to_tell(self) -> list[Key]:
        """Returns each lasting wait once."""
        with self._lock:
            now = time.monotonic()
            lasting = [key for key, since in self._since.items() if now - since > _BRIEF_SECONDS]
            for key in lasting:
                del self._since[key]
            self._told.update(lasting)
        return lasting

    def end(self, key: Key) -> bool:
        """Returns whether the session may have been told. If so, the call must ask before it begins."""
        with self._lock:
            self._since.pop(key, None)
            told = key in self._told
            self._told.discard(key)
        return told
