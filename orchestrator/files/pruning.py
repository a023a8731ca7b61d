"""Deletes checkpoints: those of purged sessions, old ones, and the oldest when they take too much space."""

import shutil
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from orchestrator.files.checkpoints import CACHE, latest
from orchestrator.files.repository import TRIAL, Kept, Repository, repositories

_EVERY_SECONDS = 3600


def purge(checkpoints: Path, sessions: Collection[str]) -> None:
    for repository in repositories(checkpoints):
        _drop(repository, lambda kept: kept.owner.session in sessions)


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
    """Deletes by age and then by size. Only a trial's latest turn is ever deleted for size, and first."""
    oldest = time.time() - days * 86400
    for repository in repositories(checkpoints):
        _drop(repository, lambda kept: kept.since < oldest)
    while size(checkpoints) > most_bytes:
        everything = [kept for each in repositories(checkpoints) for kept in each.kept()]
        latest_turns = dict(sorted(kept.owner for kept in everything))
        earlier = [kept for kept in everything if kept.owner.turn < latest_turns[kept.owner.session]]
        earlier = [kept for kept in everything if kept.owner.turn == TRIAL] or earlier
        if not earlier:
            return
        earlier.sort(key=lambda kept: kept.since)
        doomed = {kept.owner for kept in earlier[: max(1, len(earlier) // 4)]}
        for repository in repositories(checkpoints):
            _drop(repository, lambda kept: kept.owner in doomed)  # noqa: B023


def size(checkpoints: Path) -> int:
    return sum(file.stat().st_size for file in checkpoints.glob("*/objects/*/*"))


def copy(checkpoints: Path, target: Path) -> bool:
    """Copies all checkpoints for a backup. Returns whether there were any."""
    found = repositories(checkpoints)
    if found:
        target.mkdir(mode=0o700)
    for repository in found:
        with repository.locked():
            caches = shutil.ignore_patterns(CACHE, "pulse-*", "seen-*")
            shutil.copytree(repository.path, target / repository.path.name, ignore=caches)
    return bool(found)


def _drop(repository: Repository, doomed: Callable[[Kept], bool]) -> None:
    with repository.locked():
        everything = repository.kept()
        gone, staying = [*filter(doomed, everything)], [it for it in everything if not doomed(it)]
        if not staying:
            shutil.rmtree(repository.path)
        elif gone:
            repository.run(
                "update-ref", "--stdin", stdin="".join(f"delete {it.ref}\n" for it in gone).encode()
            )
            # A cache must not name an object that has gone, and format 2's index would keep what it names.
            caches = [CACHE] * (latest(repository) not in {it.object for it in staying})
            for name in ("index", *caches):
                (repository.path / name).unlink(missing_ok=True)
            for session in {it.owner.session for it in gone} - {it.owner.session for it in staying}:
                repository.pulse(session).unlink(missing_ok=True)
                shutil.rmtree(repository.sightings(session), ignore_errors=True)
            repository.run("-c", "core.bigFileThreshold=8m", "gc", "--quiet", "--prune=now")
