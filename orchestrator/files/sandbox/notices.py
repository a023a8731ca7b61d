"""Keeps the sandbox's notices in a session's scratch directory, so that they outlast its process."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.system.engine_files import write_private

_PREFIX = "notice-"


def add(scratch: Path, notices: Iterable[str]) -> None:
    for notice in notices:
        with suppress(OSError):  # A full disk must not stop the sweep that yields them.
            name = f"{_PREFIX}{time.time_ns()}"
            write_private(draft := scratch / f".{name}", os.fsencode(notice))
            draft.rename(scratch / name)


def waiting(scratch: Path, remove: bool = False) -> list[str]:
    """Returns them, oldest first."""
    found = []
    for file in sorted(scratch.glob(f"{_PREFIX}*")):
        with suppress(OSError):
            found.append(file.read_bytes().decode(errors="backslashreplace"))
            if remove:
                file.unlink()
    return [*dict.fromkeys(found)]
