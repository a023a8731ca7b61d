"""Recognises databases of several files, so that each is protected and restored whole or not at all."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files.disk import head
from orchestrator.model.changes import is_under

_SQLITE, _DUCKDB = ("-wal", "-journal"), (".wal",)
INDEX = "-shm"
"""SQLite rebuilds this file from the others."""
_SIDE_FILES = (*_SQLITE, *_DUCKDB, INDEX)

Ending = Callable[[Mapping[str, str]], bool]
"""Says from a process's environment whether the rewind will stop it first."""
Names = Callable[[str], Iterable[str]]
"""Lists a folder, whose path ends in a slash."""

# PostgreSQL, LevelDB and RocksDB, MySQL, MongoDB, Badger, and Redis.
_MARKER = re.compile(r"pg_xact|MANIFEST-\d{6,}|ibdata1|WiredTiger|KEYREGISTRY|.*\.aof\.manifest")
_NOT_DATA = (".conf", ".cnf", ".md", ".gitignore", ".gitkeep")


def base_of(path: str) -> str:
    return next((path.removesuffix(each) for each in _SIDE_FILES if path.endswith(each)), path)


def parts_of(base: str) -> list[str]:
    return [base, *(base + each for each in (*_SQLITE, *_DUCKDB))]


def all_listed(base: str, paths: Collection[str]) -> bool:
    """Whether `paths` has the database and every journal of its kind."""
    return base in paths and any(all(base + it in paths for it in kind) for kind in (_SQLITE, _DUCKDB))


def has_header(content: bytes) -> bool:
    return content.startswith(b"SQLite format 3\0") or content[8:12] == b"DUCK"


def is_marker(path: str) -> bool:
    """Whether this entry makes its folder a database."""
    return bool(_MARKER.fullmatch(path.rstrip("/").rpartition("/")[2]))


def is_part(path: str, folder: str) -> bool:
    return path.startswith(folder) and path != folder and not path.endswith(_NOT_DATA)


def folders_of(paths: Iterable[str], names: Names) -> list[str]:
    """Returns the outermost folders that are databases and hold one of the paths."""
    above = {path[: it.end()] for path in paths for it in re.finditer("/(?=.)", path)}
    found: list[str] = []
    for folder in sorted(above):
        outside = folder.startswith("../") or "/.git/" in f"/{folder}"
        if not (outside or folder.startswith(tuple(found))) and any(map(_MARKER.fullmatch, names(folder))):
            found.append(folder)
    return found


def companions(paths: Collection[str], names: Names) -> list[str]:
    """Returns the side files and the database folders that are of no use without one of the paths."""
    found = folders_of(paths, names)
    for path in paths:
        folder, name = path[: path.rfind("/") + 1], base_of(path[path.rfind("/") + 1 :])
        if name:
            beside = {name, *(name + each for each in _SIDE_FILES)}.intersection(names(folder))
            found += [folder + each for each in sorted(beside) if folder + each not in paths]
    return found


def is_database(file: Path) -> bool:
    return has_header(head(file, 16))


def in_use(directory: Path, bases: Collection[str], ending: Ending | None = None) -> set[str]:
    """Returns the databases that a program has open. It would go on writing to the replaced files."""
    if not bases:
        return set()
    import psutil

    wanted, found = {os.path.realpath(directory / base): base for base in bases}, set[str]()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            opened = [it.path for it in process.open_files()]
            held = {base for real, base in wanted.items() if any(is_under(it, real) for it in opened)} - found
            found |= held
            # A program may clear its environment, so its ancestors count too.
            if held and ending and any(ending(it.environ()) for it in (process, *process.parents())):
                found -= held
    return found
