"""Recognises SQLite databases, so that a rewind restores each together with its journal, or not at all."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files.disk import head

JOURNALS = ("-wal", "-journal")
INDEX = "-shm"
"""SQLite rebuilds this file from the others."""

Ending = Callable[[Mapping[str, str]], bool]
"""Says from a process's environment whether the rewind will stop it first."""

_HEADER = b"SQLite format 3\0"


def base_of(path: str) -> str:
    return next((path.removesuffix(each) for each in (*JOURNALS, INDEX) if path.endswith(each)), path)


def parts_of(base: str) -> list[str]:
    return [base, *(base + each for each in JOURNALS)]


def is_database(file: Path) -> bool:
    return head(file, len(_HEADER)) == _HEADER


def in_use(directory: Path, bases: Collection[str], ending: Ending | None = None) -> set[str]:
    """Returns the databases that a program has open. It would go on writing to the replaced files."""
    if not bases:
        return set()
    import psutil

    wanted, found = {os.path.realpath(directory / base): base for base in bases}, set[str]()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            found |= (held := {wanted[it.path] for it in process.open_files() if it.path in wanted} - found)
            # A program may clear its environment, so its ancestors count too.
            if held and ending and any(ending(it.environ()) for it in (process, *process.parents())):
                found -= held
    return found
