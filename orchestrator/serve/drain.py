"""This module stops the HTTP server gracefully: it lets running work finish, up to a deadline."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn

EXIT_SECONDS = 4
"""After the drain, the time to answer the calls that are left. Then the process ends, whatever still runs."""

log = logging.getLogger("segue")


class Drain:
    def __init__(self, seconds: float = 25, finish: Callable[[], None] = lambda: None) -> None:
        """`finish` stops the server from starting tool calls, and blocks until the running ones are done.

        It is called once no request runs, or at half time, so that no call begins just before the deadline.
        """
        self.seconds, self._finisher = seconds, threading.Thread(target=finish, daemon=True)
        self._deadline: float | None = None
        self._running = 0
        self.over = False

    @property
    def begun(self) -> bool:
        return self._deadline is not None

    def begin(self) -> None:
        """A second call cuts the drain short."""
        self._deadline = time.monotonic() + (0 if self.begun else self.seconds)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The drain waits for this block, unless it has begun already."""
        self._running += (awaited := not self.begun)
        try:
            yield
        finally:
            self._running -= awaited

    def finished(self, seconds: float) -> bool:
        """Gives `finish` this much more time, and returns whether it is done."""
        if self._finisher.is_alive():
            self._finisher.join(seconds)
        return not self._finisher.is_alive()

    def advance(self) -> bool:
        """Moves the drain on, and returns whether it is over."""
        if self._deadline is None:
            return False
        late = time.monotonic() >= self._deadline - self.seconds / 2
        if (late or not self._running) and self._finisher.ident is None:
            self._finisher.start()
        self.over = time.monotonic() >= self._deadline or not (self._running or self._finisher.is_alive())
        return self.over


class DrainingServer(uvicorn.Server):
    """Keeps listening during the drain, so that probes see it and running turns get their tools' results."""

    def __init__(self, config: uvicorn.Config, drain: Drain) -> None:
        super().__init__(config)
        self._drain, self._announced = drain, False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._drain.begin()

    async def on_tick(self, counter: int) -> bool:
        if self._drain.advance():
            # Python would wait for every thread, such as one in a tool that never returns.
            last_resort = threading.Timer(EXIT_SECONDS, _abandon)
            last_resort.daemon = True
            last_resort.start()
            return True
        if self._drain.begun and not self._announced:
            self._announced = True
            log.warning(
                "Stopping within %g s, once running work is done. Ctrl-C stops now.", self._drain.seconds
            )
        return await super().on_tick(counter)


def _abandon() -> None:
    log.warning("Some work did not finish in time, and was abandoned.")
    os._exit(1)
