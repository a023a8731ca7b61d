"""Keeping slow work off the thread that draws."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import ParamSpec, TypeVar

from orchestrator.display.remedies import worded
from orchestrator.model.errors import SegueError

P = ParamSpec("P")
T = TypeVar("T")

FAILURES = (SegueError, OSError)
"""What is shown as a message. Anything else is a bug."""


def explained(error: BaseException) -> str:
    return worded(error, "screen")


async def aside(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, except that quitting need not wait for a thread that waits for an agent."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


def calling_back(callback: Callable[[T], None]) -> Callable[[T], None]:
    """A function for other threads, which has `callback` called on this one."""
    loop = asyncio.get_running_loop()

    def call(value: T) -> None:
        with suppress(RuntimeError):  # The user has quit.
            loop.call_soon_threadsafe(callback, value)

    return call
