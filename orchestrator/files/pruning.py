"""Deleting checkpoints: those of purged sessions, the old ones, and the oldest when there are too many."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from orchestrator.files.repository import Repository

_EVERY_SECONDS = 3600


def purge(checkpoints: Path, sessions: Collection[str]) -> None:
    for repository in _repositories(checkpoints):
        _drop(repository, lambda session, _: session in sessions)


def due(checkpoints: Path) -> bool:
    """True at most once an hour, and not before the first checkpoint is that old."""
    stamp = checkpoints / "pruned"
    with suppress(OSError):
        known = stamp.exists()
        if not known or time.time() - stamp.stat().st_mtime > _EVERY_SECONDS:
            stamp.touch(0o600)
            return known
    return False


def prune(checkpoints: Path, days: float, most_bytes: int) -> None:
    """The newest checkpoint always stays."""
    oldest = time.time() - days * 86400
    while True:
        for repository in _repositories(checkpoints):
            _drop(repository, lambda _, since: since < oldest)  # noqa: B023
        times = sorted({since for each in _repositories(checkpoints) for _, since in _refs(each).values()})
        if len(times) < 2 or size(checkpoints) <= most_bytes:
            return
        oldest = times[max(1, len(times) // 4)]


def size(checkpoints: Path) -> int:
    return sum(file.stat().st_size for file in checkpoints.glob("*/objects/*/*"))


def copy(checkpoints: Path, target: Path) -> bool:
    """Whether there was anything to copy."""
    repositories = _repositories(checkpoints)
    if repositories:
        target.mkdir(mode=0o700)
    for repository in repositories:
        with repository.locked():
            caches = shutil.ignore_patterns("index", "last.json", "pulse-*")
            shutil.copytree(repository.path, target / repository.path.name, ignore=caches)
    return bool(repositories)


def _repositories(checkpoints: Path) -> list[Repository]:
    return [Repository(head.parent) for head in sorted(checkpoints.glob("*/HEAD"))]


def _refs(repository: Repository) -> dict[str, tuple[str, int]]:
    refs = repository.name("for-each-ref", "--format=%(refname)").split()
    return {ref: (ref.split("/")[2], int(ref.split("/")[3].partition("-")[0])) for ref in refs}


def _drop(repository: Repository, doomed: Callable[[str, int], bool]) -> None:
    with repository.locked():
        refs = _refs(repository)
        gone = [ref for ref, about in refs.items() if doomed(*about)]
        if len(gone) == len(refs):
            shutil.rmtree(repository.path)
        elif gone:
            repository.run("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in gone).encode())
            for cache in ("last.json", "index"):  # The index would keep what it names.
                (repository.path / cache).unlink(missing_ok=True)
            for session in {refs[ref][0] for ref in gone}:
                repository.pulse(session).unlink(missing_ok=True)
            repository.run("gc", "--quiet", "--prune=now")
