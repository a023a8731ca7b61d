"""These helpers bring the results and errors of background threads to the UI thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from orchestrator.display.remedies import worded
from orchestrator.model.errors import SegueError

T = TypeVar("T")

FAILURES = (SegueError, OSError)
"""What is shown as a message. Anything else is a bug."""


def explained(error: BaseException) -> str:
    return worded(error, "screen")


def calling_back(callback: Callable[[T], None]) -> Callable[[T], None]:
    """A function for other threads, which has `callback` called on this one."""
    loop = asyncio.get_running_loop()

    def call(value: T) -> None:
        with suppress(RuntimeError):  # The user has quit.
            loop.call_soon_threadsafe(callback, value)

    return call
