"""Carrying a change over to a file that someone else has changed too, and joining steps into one patch."""

import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.repository import GIT_SECONDS, Repository, finish
from orchestrator.model.changes import Change, Changes, Version


class Carried(NamedTuple):
    version: Version | None
    clean: bool
    """False if the two collided. Where they did, the change has won."""


def carry(repository: Repository, change: Change, onto: Version | None) -> Carried:
    old, new = change
    if onto in (old, new):
        return Carried(new, True)
    if not (old and new and onto and old.regular and new.regular and onto.regular):
        return Carried(new, False)
    mode = onto.mode if old.mode == new.mode else new.mode
    if old.object == new.object:
        return Carried(Version(mode, onto.object), True)
    if onto.object in (old.object, new.object):
        return Carried(Version(mode, new.object), True)
    with tempfile.TemporaryDirectory(dir=repository.path) as folder:
        sides = [Path(folder, name) for name in ("onto", "old", "new")]
        for side, content in zip(sides, repository.contents(v.object for v in (onto, old, new)), strict=True):
            side.write_bytes(content)
        # Its status is the number of collisions, or 255 for binary files.
        merging = repository.start("merge-file", "--stdout", *map(str, sides))
        merged = finish(merging, GIT_SECONDS, good=(*range(128), 255))
        if merging.returncode == 255:
            return Carried(Version(mode, new.object), False)
        if merging.returncode:
            merged = repository.run("merge-file", "--stdout", "--theirs", *map(str, sides))
    return Carried(Version(mode, repository.store(merged)), not merging.returncode)


def joined(repository: Repository, steps: Sequence[Changes]) -> tuple[dict[str, Change], list[str]]:
    """The steps as one change, without what others did between them.

    Also the files in which a step built on another's edit, so that the two cannot be told apart.
    """
    whole: dict[str, Change] = {}
    mixed = set()
    for step in steps:
        for path, change in step.items():
            if earlier := whole.get(path):
                now, clean = carry(repository, change, earlier.new)
                change = Change(earlier.old, now)
                mixed |= set() if clean else {path}
            whole[path] = change
            if change.old == change.new:
                del whole[path]
    return dict(sorted(whole.items())), sorted(mixed & whole.keys())


def patch(repository: Repository, changes: Changes, prefix: str = "", *options: str) -> bytes:
    """For `git apply`. `prefix` is the directory's place in the user's repository."""

    def entries(side: int) -> Iterator[tuple[str, int, str]]:
        for path, change in changes.items():
            if (found := change[side]) and found.object:
                plain = stat.S_IFREG | (0o755 if found.mode & 0o100 else 0o644)
                yield prefix + path, plain if found.regular else stat.S_IFLNK, found.object

    repository.require(name for side in (0, 1) for _, _, name in entries(side))
    trees = repository.tree(entries(0)), repository.tree(entries(1))
    return repository.run("diff-tree", "-r", "--no-renames", *(options or ("--patch", "--binary")), *trees)
