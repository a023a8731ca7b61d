"""Detects whether a Python program that serves tools to an agent is still running.

A program on this machine holds a file lock, which shows its exit at once and survives a pause in a
debugger or a restart of the engine. A remote program must renew a lease instead.
"""

import fcntl
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BufferedWriter
from pathlib import Path

LEASE_SECONDS = 20.0

_held: set[BufferedWriter] = set()


def _release_locks() -> None:
    """A forked child would otherwise keep the lock after the program has died."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_release_locks)


@cache
def _host_id(scratch: Path) -> str:
    return f"{zlib.crc32(os.fsencode(f'{os.uname().nodename}:{scratch.resolve()}')):08x}"


def present(scratch: Path, program: str) -> bool | None:
    """Returns whether the program is running, or None if it uses another machine or state directory."""
    place, _, name = program.partition("-")
    if place != _host_id(scratch) or not name.isalnum():
        return None
    try:
        with (scratch / "programs" / program).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def presence(scratch: Path) -> Iterator[str]:
    """Yields a new program id, which counts as running until the block or the process ends."""
    folder = scratch / "programs"
    for each in (scratch.parent, scratch, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in folder.iterdir():
        if present(scratch, other.name) is False:
            other.unlink(missing_ok=True)
    name = f"{_host_id(scratch)}-{secrets.token_hex(6)}"
    # Lock before renaming, or another program could delete it as stale.
    with (folder / f".{name}").open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        (folder / f".{name}").rename(folder / name)
        _held.add(file)
        try:
            yield name
        finally:
            _held.discard(file)
            with suppress(OSError):
                (folder / name).unlink()


def announce_closing(scratch: Path, program: str) -> None:
    """From now on it may miss a call, so it is offered them, and none counts as begun until it takes it."""
    with suppress(OSError):
        os.truncate(scratch / "programs" / program, 1)


def is_closing(scratch: Path, program: str) -> bool:
    with suppress(OSError):
        return (scratch / "programs" / program).stat().st_size > 0
    return False


def remote_program() -> str:
    """Returns a new id for a program that is heard only through a server."""
    return secrets.token_hex(8)


@cache
def hold_server_lock(scratch: Path) -> None:
    """Marks this process as a server, until it ends."""
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = (scratch / "server").open("ab")
    fcntl.flock(file, fcntl.LOCK_SH)
    _held.add(file)


def server_is_down(scratch: Path, program: str) -> bool:
    """Whether the program needs a server, and every server that has run beside this engine has ended."""
    with suppress(OSError), (scratch / "server").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return "-" not in program
    return False
