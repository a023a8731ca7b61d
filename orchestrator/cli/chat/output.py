"""`ChatOutput` prints output from any thread above chat's input line, without disturbing the typing."""

import asyncio
import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from prompt_toolkit.application import get_app_session, in_terminal

from orchestrator.cli.output import emit


class ChatOutput(io.TextIOBase):
    """Replaces standard output and error. The prompt shows the last line until that line is complete."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._terminal, self._loop = sys.stderr, asyncio.get_running_loop()
        self._lock, self._written = threading.Lock(), asyncio.Event()
        self._lines = self.partial_line = ""
        self._direct: int | None = None
        self.held = asyncio.Lock()
        """The lock on the terminal."""

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if self._direct == threading.get_ident():
            emit(text, self._terminal)
            return len(text)
        with self._lock:
            lines, end, self.partial_line = (self.partial_line + text).rpartition("\n")
            self._lines += lines + end
        if end and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._written.set)
        return len(text)

    def drain(self) -> None:
        with self._lock:
            lines, self._lines = self._lines, ""
        emit(lines, self._terminal)

    @contextmanager
    def direct(self) -> Iterator[None]:
        """Lets this thread write straight to the terminal, and buffers the output of the others."""
        self.drain()
        self._direct = threading.get_ident()
        try:
            yield
        finally:
            self._direct = None

    def fileno(self) -> int:
        return self._terminal.fileno()

    async def keep_printing(self) -> None:
        while await self._written.wait():
            self._written.clear()
            async with self.held:
                with _keys_stay_raw():
                    async with in_terminal():
                        self.drain()
            await asyncio.sleep(0.03)


@contextmanager
def _keys_stay_raw() -> Iterator[None]:
    """`in_terminal` would echo what is typed meanwhile, and make Enter a new line and Ctrl-C a signal."""
    own = vars(get_app_session().input)
    own["cooked_mode"] = nullcontext
    try:
        yield
    finally:
        del own["cooked_mode"]
