"""Manages the lock and pointer files that let clients find the engine and keep a second one out."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from orchestrator.model.errors import Remedy, SegueError

MAX_LOG_BYTES = 4 * 2**20
# Ray adds some 70 characters for its sockets, and a socket's path holds about 104.
_MAX_TEMP_PATH = 18


class EngineFiles:
    def __init__(self, home: Path) -> None:
        self.home, self.log = home, home / "engine.log"
        # Held by the one command that is starting or stopping the engine.
        self.start_lock = home / "start.lock"
        # Held until the last of the engine's processes is gone.
        self.engine_lock = home / "engine.lock"
        # Points to the engine's temporary directory. The home's path may be too long for a socket.
        self.pointer = home / "engine.path"
        # The address of the Ray cluster to join, kept until `segue down`.
        self.cluster = home / "cluster"
        # Identifies this engine among those that share a database.
        self.identity = home / "engine.id"
        # Exists from `segue down` until the next start, so that waiting commands do not restart the engine.
        self.stopped = home / "stopped"

    def directory(self) -> Path | None:
        """Returns the engine's temporary directory, if it belongs to this home.

        A copied home points at the original's, and after a reboot another user could take the name.
        """
        try:
            directory = Path(os.fsdecode(self.pointer.read_bytes()))
            ours = directory.lstat().st_uid == os.getuid() and self.home.samefile(directory / "home")
        except (OSError, ValueError):
            return None
        return directory if ours else None

    def server(self) -> str | None:
        """Returns the engine's database URL without its password: empty for SQLite, None if it is down."""
        with suppress(OSError):
            if directory := self.directory():
                return server_in(directory).read_text() if server_in(directory).exists() else ""
        return None

    @contextmanager
    def occupied(self) -> Iterator[tuple[int, Path]]:
        """Takes the engine lock and makes the temporary directory. Yields the descriptor and the path."""
        import shutil
        import tempfile

        from filelock import FileLock, Timeout

        held: list[int] = []
        lock = FileLock(self.engine_lock, mode=0o600, on_acquired=held.append)
        try:
            lock.acquire(timeout=0.5, poll_interval=0.01)  # A client's probe holds it briefly.
        except Timeout:
            reason = f"Another engine is running on {self.home}."
            raise SegueError(reason, Remedy("restart_engine"), code="conflict") from None
        with ExitStack() as cleanup:
            cleanup.callback(lock.release)
            os.ftruncate(held[0], 0)
            if earlier := self.directory():
                shutil.rmtree(earlier, ignore_errors=True)
            short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMP_PATH
            directory = Path(tempfile.mkdtemp(prefix="segue-", dir=None if short else "/tmp"))
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            (directory / "home").symlink_to(self.home)
            write_private(self.pointer, os.fsencode(directory))
            yield held[0], directory


def open_private(path: Path, flags: int = 0) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)


def write_private(path: Path, content: bytes) -> None:
    with open(open_private(path, os.O_TRUNC), "wb") as file:
        file.write(content)


_listening: set[int] = set()


def _stop_listening() -> None:
    for descriptor in _listening:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), descriptor)
    _listening.clear()


os.register_at_fork(after_in_child=_stop_listening)


@contextmanager
def not_inherited(descriptor: int) -> Iterator[None]:
    """A forked child that outlived the engine would keep its socket open, and never answer."""
    _listening.add(descriptor)
    try:
        yield
    finally:
        _listening.discard(descriptor)


def socket_in(directory: Path) -> str:
    return str(directory / "socket")


def server_in(directory: Path) -> Path:
    return directory / "server"


def log_to(file: TextIO) -> logging.Handler:
    handler = logging.StreamHandler(file)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("segue").addHandler(handler)
    return handler


def trim(log: Path) -> None:
    """Drops the older part of an oversized log. This is safe while others append to it."""
    with suppress(OSError):
        if log.stat().st_size > MAX_LOG_BYTES:
            with log.open("r+b") as file:
                file.seek(-MAX_LOG_BYTES // 4, 2)
                tail = file.read()
                file.seek(0)
                file.write(tail)
                file.truncate()
