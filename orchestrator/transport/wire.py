"""How a client finds the engine, and what the two say to each other.

A frame is a four-byte length and one msgpack value. A request is `[protocol, verb, arguments]`, and its
answer is `[exit_code, value]`, where the value of a failure is its message.
"""

import os
from pathlib import Path
from typing import NamedTuple

from eventstore.codec import pack
from orchestrator.model.engine import Delta as Delta
from orchestrator.model.errors import BadInput
from orchestrator.system.home import engine_log

PROTOCOL = 2
HEADER = 4
MAX_FRAME = 512 * 1024 * 1024


class EngineFiles(NamedTuple):
    """What the engine keeps in the state directory."""

    home: Path

    @property
    def start_lock(self) -> Path:
        """Held by the one command that is starting or stopping the engine."""
        return self.home / "start.lock"

    @property
    def engine_lock(self) -> Path:
        """Held until the last of the engine's processes is gone."""
        return self.home / "engine.lock"

    @property
    def pointer(self) -> Path:
        """Names the engine's temporary directory. A socket's path is too short to lie under any home."""
        return self.home / "engine.path"

    @property
    def cluster(self) -> Path:
        """The address of the Ray cluster to join, kept until `segue down`."""
        return self.home / "cluster"

    @property
    def stopped(self) -> Path:
        """Exists from `segue down` until the next start, so that waiting commands do not undo it."""
        return self.home / "stopped"

    @property
    def log(self) -> Path:
        return engine_log(self.home)

    def directory(self) -> Path | None:
        """The engine's temporary directory, if it is really this home's.

        A copied home points at the original's, and after a reboot another user could take the name.
        """
        try:
            directory = Path(os.fsdecode(self.pointer.read_bytes()))
            ours = directory.lstat().st_uid == os.getuid() and self.home.samefile(directory / "home")
        except (OSError, ValueError):
            return None
        return directory if ours else None


def open_private(path: Path, flags: int = 0) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o600)


def write_private(path: Path, content: bytes) -> None:
    with open(open_private(path, os.O_TRUNC), "wb") as file:
        file.write(content)


def take_lock(descriptor: int, *, wait: bool = False) -> bool:
    """The lock goes with the descriptor, to child processes too."""
    from filelock import lock_descriptor  # A command that finds the engine running needs no lock.

    return lock_descriptor(descriptor, blocking=wait, poll_interval=0.01)


def socket_in(directory: Path) -> str:
    return str(directory / "socket")


def frame(value: object) -> bytes:
    body = pack(value)
    if len(body) > MAX_FRAME:
        raise BadInput(f"One command can carry {MAX_FRAME // 2**20} MB, and this one is larger. Split it.")
    return len(body).to_bytes(HEADER, "big") + body
