"""These functions run blocking work on daemon threads, which do not keep the program from exiting."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def start_thread(work: Callable[[], object]) -> None:
    """Runs `work` in the background, with a copy of the caller's context variables."""
    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but on a daemon thread of its own.

    A call may wait hours for an agent. The event loop's thread pool would run out, and would delay exit.
    """
    return await asyncio.wrap_future(future_in_thread(lambda: work(*args, **kwargs)))


def future_in_thread(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    start_thread(run)
    return future
