"""A running console leaves its address in the state directory, for notifications and `segue token link`."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER = "consoles"


@contextmanager
def advertising(home: Path, address: str) -> Iterator[None]:
    """The file's lock says that the console still runs, so one that was killed leaves no dead link."""
    for folder in (home, home / _FOLDER):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (path := home / _FOLDER / str(os.getpid())).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(address, end="", file=file, flush=True)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_console(home: Path) -> str | None:
    """Returns the address of the one that started last."""
    found = []
    for path in (home / _FOLDER).glob("*"):
        with suppress(OSError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found.append((path.stat().st_mtime, file.read()))
    return max(found)[1] if found else None
