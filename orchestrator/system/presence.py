"""Whether a user's program is still there.

A program on this machine holds a lock on a file. That shows its death at once, and holds through a stop in a
debugger and a restart of the engine. Any other program has to keep giving signs of life.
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


def _let_go() -> None:
    """A forked child would otherwise keep the lock after the program has died."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_let_go)


@cache
def _place(scratch: Path) -> str:
    return f"{zlib.crc32(os.fsencode(f'{os.uname().nodename}:{scratch.resolve()}')):08x}"


def present(scratch: Path, program: str) -> bool | None:
    """None if the program is not of this machine and state directory."""
    place, _, name = program.partition("-")
    if place != _place(scratch) or not name.isalnum():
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
    """A new name, which is present until the block or the process ends."""
    folder = scratch / "programs"
    for each in (scratch.parent, scratch, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in folder.iterdir():
        if present(scratch, other.name) is False:
            other.unlink(missing_ok=True)
    name = f"{_place(scratch)}-{secrets.token_hex(6)}"
    # It gets its name once it is locked, or another program could clear it away as dead.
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
