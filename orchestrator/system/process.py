"""Runs child processes that are killed when Segue exits, even after `kill -9`.

Each child leads its own process session, in which a small guard shell waits on a pipe that only Segue holds
open. When the pipe closes, the guard kills the session.
"""

import asyncio
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

OUTPUT_LIMIT = 10_000_000
"""Longer output keeps only its start and its end, this many bytes in all."""

_CLEAN_UP_SECONDS = 2

Listener = Callable[[bytes], None]

# Opening the pipe for writing first keeps the open from blocking if we are already dead. The scan of /proc
# finds programs such as `timeout` that move to a process group of their own. After an orderly end, which a
# line on the pipe announces, it skips the processes that are older than this one.
_GUARD = r"""
exec 9<>"$0" 8<"$0" 9>&-
( (
  trap '' HUP INT TERM
  if read -r _ <&8; then oldest=$$; else oldest=0; fi
  for entry in /proc/[0-9]*; do
    [ "${entry#/proc/}" -gt $oldest ] && read -r stat <"$entry/stat" || continue
    set -- ${stat##*) }
    [ "$4" = $$ ] && [ "$3" != $$ ] && kill -s KILL -- "-$3"
  done
  [ -e "$0" ] && command -p rm -f "$0"
  kill -s KILL -- -$$
) & ) </dev/null >/dev/null 2>&1
exec "$@" 8<&-
"""

_NEW_SESSION = """
import os, signal, sys
if os.getsid(0) != os.getpid() and os.getpgrp() != os.getpid():
    os.setsid()
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""


class _GuardPipe:
    """The guard's pipe. It is a named pipe because SDKs that start a process pass on no file descriptors."""

    def __init__(self) -> None:
        self._path = os.path.join(tempfile.gettempdir(), f"segue-{secrets.token_hex(12)}")
        os.mkfifo(self._path, 0o600)
        try:
            self._end: int | None = os.open(self._path, os.O_RDWR)
        except OSError:
            os.unlink(self._path)
            raise

    def wrap(self, argv: Sequence[str]) -> list[str]:
        return ["/bin/sh", "-c", _GUARD, self._path, *argv]

    def close(self, *, orderly: bool = False) -> None:
        if self._end is None:
            return
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        if orderly:
            os.write(self._end, b"\n")
        os.close(self._end)
        self._end = None


@contextmanager
def guarded(argv: Sequence[str]) -> Iterator[list[str]]:
    """Yields a command line that runs `argv` under a guard. Use it once.

    The program and its descendants are killed when the block ends or this process dies.
    """
    pipe = _GuardPipe()
    try:
        yield [sys.executable, "-I", "-S", "-c", _NEW_SESSION, *pipe.wrap(argv)]
    finally:
        pipe.close()


class Capture:
    """Keeps the start and the end of a stream, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._half) > 0:
            del self._tail[:excess]
            self.dropped += excess

    @property
    def text(self) -> str:
        gap = f"\n[{self.dropped:,} bytes of output left out]\n".encode() if self.dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class Child(asyncio.SubprocessProtocol):
    """A guarded process. Whatever it leaves running is killed when it exits."""

    _transport: asyncio.SubprocessTransport

    def __init__(self, limit: int, listener: Listener | None) -> None:
        self.listener = listener
        self.output = Capture(limit)
        self.errors = Capture(limit)
        self.status: int | None = None
        self.stopped_because = ""
        self._ended = asyncio.Event()
        self._grace: asyncio.TimerHandle | None = None
        self._pipe = _GuardPipe()
        self._frozen: dict[Any, None] = {}
        self._frozen_seconds = self._frozen_since = 0.0

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdin: bytes = b"",
        split: bool = False,
        limit: int = OUTPUT_LIMIT,
        listener: Listener | None = None,
    ) -> "Child":
        child = cls(limit, listener)
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *child._pipe.wrap(argv),
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stderr=subprocess.PIPE if split else subprocess.STDOUT,
                cwd=cwd,
                env=dict(env),
                start_new_session=True,
            )
        except BaseException:
            child._pipe.close()
            raise
        if stdin:  # No `isinstance`, since uvloop's transports have classes of their own.
            pipe = cast(asyncio.WriteTransport, child._transport.get_pipe_transport(0))
            pipe.write(stdin)
            pipe.write_eof()
        return child

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        (self.output if fd == 1 else self.errors).add(data)
        if self.listener:
            self.listener(data)

    def process_exited(self) -> None:
        code = self._transport.get_returncode() or 0
        self.status = code if code >= 0 else 128 - code
        self._pipe.close(orderly=True)
        # A daemon that left the session may hold our end of the output open for ever.
        self._grace = asyncio.get_running_loop().call_later(1, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._grace:
            self._grace.cancel()
        self._transport.close()
        self._ended.set()

    async def wait(self, timeout: float | None) -> bool:
        """Returns whether the process ended, and its output was read, within the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._ended.wait()
        return self._ended.is_set()

    async def wait_unfrozen(self, seconds: float | None) -> bool:
        """Like `wait`, but time spent frozen does not count."""
        began = time.monotonic()
        while not await self.wait(
            seconds and max(began + seconds + self._frozen_seconds - time.monotonic(), 0.1)
        ):
            if not self._frozen and time.monotonic() - began - self._frozen_seconds >= (seconds or 0):
                return False
        return True

    def freeze(self, frozen: bool) -> None:
        """Also applies to its descendants."""
        import psutil

        if not frozen and self._frozen:
            self._frozen_seconds += time.monotonic() - self._frozen_since
            for process in reversed(self._frozen):
                with suppress(psutil.Error):
                    process.resume()
            self._frozen.clear()
        self._frozen_since = time.monotonic()
        with suppress(psutil.Error):
            top = psutil.Process(self._transport.get_pid())
            while frozen and (more := [it for it in top.children(recursive=True) if it not in self._frozen]):
                for process in more:
                    self._frozen[process] = None
                    with suppress(psutil.Error):
                        process.suspend()

    async def _let_git_clean_up(self) -> None:
        """Suspends the command and sends git SIGTERM, since SIGKILL would leave its locks behind."""
        import psutil

        gits = []
        with suppress(psutil.Error):
            top = psutil.Process(self._transport.get_pid())
            for process in (top, *top.children(recursive=True)):
                with suppress(psutil.Error):
                    process.suspend()
                    gits += [process] if process.name() == "git" else []
        for git in gits:
            with suppress(psutil.Error):
                git.terminate()
                git.resume()
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        for git in gits:
            with suppress(psutil.Error):
                while git.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    await asyncio.sleep(0.01)

    async def stop(self, reason: str = "") -> None:
        try:
            if self.status is None:
                self.stopped_because = self.stopped_because or reason
                await self._let_git_clean_up()
        finally:
            self._pipe.close()
        if not self._ended.is_set() and not await self.wait(2):
            # The command stopped or killed its own guard.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), signal.SIGKILL)
            await self.wait(2)


@dataclass(frozen=True)
class Finished:
    status: int
    """The exit status, or 128 plus the number of a fatal signal."""
    text: str
    timed_out: bool = False
    errors: str = ""
    """Standard error, if `split` was set."""


def shell_argv(command: str) -> list[str]:
    """Not $SHELL: permission rules read commands in POSIX syntax, and so do models."""
    if os.path.exists("/bin/bash"):
        return ["/bin/bash", "--norc", "-c", "--", command]
    return ["/bin/sh", "-c", command]


async def run_program(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float | None,
    stdin: bytes = b"",
    split: bool = False,
    listener: Listener | None = None,
    started: Callable[[Child], object] = id,
) -> Finished:
    """Raises OSError if nothing could be started, as when `cwd` is missing."""
    child = await Child.start(argv, cwd=cwd, env=env, stdin=stdin, split=split, listener=listener)
    try:
        started(child)
        timed_out = not await child.wait_unfrozen(timeout) and child.status is None
    finally:
        await child.stop()
    status = 128 + signal.SIGKILL if child.status is None else child.status
    return Finished(status, child.output.text, timed_out, child.errors.text)
