"""These helpers bring the results and errors of background threads to the UI thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from orchestrator.display.remedies import error_message
from orchestrator.model.errors import SegueError

T = TypeVar("T")

FAILURES = (SegueError, OSError)
"""The errors that are shown as a message. Any other is a bug."""


def error_text(error: BaseException) -> str:
    return error_message(error, "screen")


def on_ui_thread(callback: Callable[[T], None]) -> Callable[[T], None]:
    """Wraps `callback`, so that any thread can have it called on this one."""
    loop = asyncio.get_running_loop()

    def call(value: T) -> None:
        with suppress(RuntimeError):  # The user has quit.
            loop.call_soon_threadsafe(callback, value)

    return call
