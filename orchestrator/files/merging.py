"""Merges file changes three ways, and joins a session's changes into one patch for `diff`."""

import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.repository import GIT_SECONDS, Repository, finish
from orchestrator.model.changes import Change, Changes, Version

_LABELS = ("-L", "already there", "-L", "before both", "-L", "this work")
MARKER, LAST_MARKER = f"<<<<<<< {_LABELS[1]}", f">>>>>>> {_LABELS[5]}"


class Carried(NamedTuple):
    version: Version | None
    clean: bool
    """False if there was a conflict. The change wins each conflict that is not marked."""


def carry(repository: Repository, change: Change, onto: Version | None, markers: bool = False) -> Carried:
    """Applies a change to a version that someone else may have edited too. `markers` mark the conflicts."""
    old, new = change.old, change.new
    if onto in (old, new):
        return Carried(new, True)
    if not (old and new and onto and old.regular and new.regular and onto.regular):
        return Carried(new, False)
    mode = onto.mode if old.mode == new.mode else new.mode
    if old.object == new.object:
        return Carried(Version(mode, onto.object), True)
    if onto.object in (old.object, new.object):
        return Carried(Version(mode, new.object), True)
    with tempfile.TemporaryDirectory(dir=repository.path) as folder, repository.reading() as read:
        sides = [Path(folder, name) for name in ("onto", "old", "new")]
        for side, version in zip(sides, (onto, old, new), strict=True):
            side.write_bytes(read(version.object))
        # Its status is the number of collisions, or 255 for binary files.
        merging = repository.start("merge-file", "--stdout", *_LABELS, *map(str, sides))
        merged = finish(merging, GIT_SECONDS, good=(*range(128), 255))
        if merging.returncode == 255:
            return Carried(Version(mode, new.object), False)
        if merging.returncode and not markers:
            merged = repository.run("merge-file", "--stdout", "--theirs", *map(str, sides))
    return Carried(Version(mode, repository.store(merged)), not merging.returncode)


def chains(steps: Sequence[Changes]) -> dict[str, list[Change]]:
    """Lists each path's changes, oldest first, joining those that nobody else's edit came between."""
    found: dict[str, list[Change]] = {}
    for step in steps:
        for path, change in step.items():
            chain = found.setdefault(path, [])
            if chain and chain[-1].new == change.old:
                earlier = chain.pop()
                change = change._replace(old=earlier.old, foreign=earlier.foreign or change.foreign)
            chain.append(change)
    return found


def joined(repository: Repository, steps: Sequence[Changes]) -> tuple[dict[str, Change], list[str]]:
    """Returns the steps as one change, without other people's edits between them.

    It also returns the files in which a step built on such an edit, so that the two cannot be separated.
    """
    whole, mixed = {}, set()
    moving = [{path: it for path, it in step.items() if it.old != it.new} for step in steps]
    for path, (change, *later) in sorted(chains(moving).items()):
        for each in later:
            now, clean = (each.new, True) if each.repository else carry(repository, each, change.new)
            change = each._replace(old=change.old, new=now)
            mixed |= set() if clean or each.ignored or each.omitted else {path}
        if change.old != change.new:
            whole[path] = change
    return whole, sorted(mixed & whole.keys())


def patch(repository: Repository, changes: Changes, prefix: str = "", *options: str) -> bytes:
    """Returns a patch for `git apply`. `prefix` is the directory's path in the user's repository."""

    def entries(side: int) -> Iterator[tuple[str, int, str]]:
        for path, change in changes.items():
            if (found := (change.old, change.new)[side]) and found.stored:
                plain = stat.S_IFREG | (0o755 if found.mode & 0o100 else 0o644)
                yield prefix + path, plain if found.regular else stat.S_IFLNK, found.object

    repository.require(name for side in (0, 1) for _, _, name in entries(side))
    trees = repository.tree(entries(0)), repository.tree(entries(1))
    return repository.run("diff-tree", "-r", "--no-renames", *(options or ("--patch", "--binary")), *trees)
