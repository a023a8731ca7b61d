"""This module runs a blocking verb in a thread, and yields its updates to asyncio code."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.verbs.verb import Observer, Tick, Update

R = TypeVar("R")
_AHEAD = 256


@dataclass(frozen=True)
class Replied(Generic[R]):
    reply: R


class _Abandoned(Exception):
    """Nobody waits for the verb any more."""


async def updates_of(
    call: Callable[[Observer], R], threads: Executor | None = None
) -> AsyncGenerator[Update | Replied[R], None]:
    """Yields the verb's updates, and then its reply. Closing this ends the wait, but not the session.

    A slow reader holds up only its own thread, which then finds what it missed in the log.
    """
    loop, room, left = asyncio.get_running_loop(), threading.Semaphore(_AHEAD), threading.Event()
    news = asyncio.Queue[Update | None]()

    def observe(update: Update) -> None:
        if not (isinstance(update, Tick) and news.qsize()):
            room.acquire()
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(news.put_nowait, update)
        if left.is_set():
            raise _Abandoned

    def ended(work: "asyncio.Future[R]") -> None:
        news.put_nowait(None)
        if not work.cancelled():
            work.exception()

    work = loop.run_in_executor(threads, call, observe)
    work.add_done_callback(ended)
    try:
        while (update := await news.get()) is not None:
            room.release()
            yield update
        yield Replied(work.result())
    finally:
        left.set()
        room.release(_AHEAD)
