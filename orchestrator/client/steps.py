"""The logic of a wait is written once, as a generator of steps, which a thread or an event loop drives.

A step may block briefly, on the store or a server. The long waits fall between steps, and need no thread.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from orchestrator.model.error_fields import error_from
from orchestrator.verbs.run.cursors import Progress

T = TypeVar("T")


class Mailbox:
    """Takes one wait's progress from the watcher's thread."""

    def __init__(self) -> None:
        self._items = deque[Progress | Exception]()
        self._wake: Callable[[], object] = lambda: None

    def put(self, item: Progress | Exception) -> None:
        self._items.append(item)
        self._wake()

    def take(self) -> Progress | None:
        """Returns None if it is empty, and raises the error that has ended the wait."""
        item = self._items.popleft() if self._items else None
        if isinstance(item, Exception):
            raise item.with_traceback(None)  # Many waits may get the same one.
        if item and item.error:
            raise error_from(item.error)
        return item

    def block(self) -> None:
        filled = threading.Event()
        self._wake = filled.set
        if not self._items:
            filled.wait()

    async def wait(self) -> None:
        loop, filled = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(filled.set)

        self._wake = wake
        if not self._items:
            await filled.wait()


Steps = Generator[Sequence[T] | Mailbox, None, None]
"""Yields values for the caller, or a mailbox to wait for. Closing it does not block."""


class Blocking(Iterator[T], Generic[T]):
    """Drives steps on the caller's thread."""

    def __init__(self, steps: Steps[T]) -> None:
        self.steps, self._ready = steps, deque[T]()

    def __next__(self) -> T:
        while not self._ready:
            if isinstance(step := next(self.steps), Mailbox):
                step.block()
            else:
                self._ready += step
        return self._ready.popleft()

    def close(self) -> None:
        self._ready.clear()
        self.steps.close()
