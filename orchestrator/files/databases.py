"""Recognises SQLite databases, so that a rewind restores each together with its journal, or not at all."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.files.disk import head

JOURNALS = ("-wal", "-journal")
INDEX = "-shm"
"""SQLite rebuilds this file from the others."""

_HEADER = b"SQLite format 3\0"


def base_of(path: str) -> str:
    return next((path.removesuffix(each) for each in (*JOURNALS, INDEX) if path.endswith(each)), path)


def parts_of(base: str) -> list[str]:
    return [base, *(base + each for each in JOURNALS)]


def is_database(file: Path) -> bool:
    return head(file, len(_HEADER)) == _HEADER


def in_use(directory: Path, bases: Collection[str]) -> set[str]:
    """Returns the databases that a program has open. It would go on writing to the replaced files."""
    wanted = {os.path.realpath(directory / base): base for base in bases}
    return {wanted[path] for path in (_open_files() if wanted else ()) if path in wanted}


def _open_files() -> Iterable[str]:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            yield from (file.path for file in process.open_files())
