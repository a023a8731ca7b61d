"""This module limits how many calls of one tool run at once in this process, whichever client has them."""

import threading
from collections.abc import Callable, Hashable

Start = Callable[[], None]


class Slots:
    """A semaphore whose waiters are callbacks, so that waiting needs no thread. They start in order."""

    def __init__(self, count: int) -> None:
        self._free, self._lock = count, threading.Lock()
        self._waiting: dict[Start, None] = {}

    def take(self, start: Start) -> None:
        """Calls `start`, which must not block, as soon as it has a slot."""
        with self._lock:
            if not self._free:
                self._waiting[start] = None
                return
            self._free -= 1
        start()

    def withdraw(self, start: Start) -> bool:
        """Returns whether it was still waiting, and so will never be called."""
        with self._lock:
            return self._waiting.pop(start, True) is None

    def release(self) -> None:
        with self._lock:
            if (start := next(iter(self._waiting), None)) is None:
                self._free += 1
                return
            del self._waiting[start]
        start()


_slots: dict[tuple[Hashable, int], Slots] = {}


def slots_of(tool: Hashable, count: int) -> Slots:
    return _slots.setdefault((tool, count), Slots(count))
