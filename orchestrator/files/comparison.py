"""What changed between two checkpoints."""

import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.checkpoints import Notes, notes_of
from orchestrator.files.repository import Repository, listed, names
from orchestrator.model.changes import FOLDER, Change, Version


class Compared(NamedTuple):
    changes: dict[str, Change]
    uncovered: list[str]
    """Paths that may have changed, and that one of the checkpoints does not hold."""
    problem: str = ""
    """Why only the paths that file tools named were looked at."""


def compare(repository: Repository, before: str, after: str) -> Compared:
    old, new = notes_of(repository, before, after)
    changes = _trees(repository, before, after, old, new)
    changes |= _modes(repository, after, old, new, changes)
    for folder in {*old.bare} ^ {*new.bare}:
        was, now = changes.pop(folder, (None, None))
        was, now = FOLDER if folder in old.bare else was, FOLDER if folder in new.bare else now
        if was != now:
            changes[folder] = Change(was, now)
    # A file that a checkpoint left out would look added or deleted, and a rewind would act on that.
    unseen = {path for path in old.skipped | new.skipped if old.skipped.get(path) != new.skipped.get(path)}
    unseen |= _were_ignored(repository, changes) - {*old.named}
    by_others = {path for path in {*new.named} - {*old.named} if path in changes and not changes[path].old}
    kept = changes.keys() - unseen - by_others
    if problem := old.partial or new.partial:
        kept &= {*old.named}
    return Compared({path: changes[path] for path in sorted(kept)}, sorted(unseen), problem)


def version(mode: str, name: str, path: str, notes: Notes) -> Version | None:
    """From an entry of a git tree."""
    if stat.S_ISREG(bits := int(mode, 8)):
        return Version(stat.S_IFREG | notes.modes.get(path, notes.permissions(bool(bits & 0o100))), name)
    return Version(stat.S_IFLNK, name) if stat.S_ISLNK(bits) else None


def files_of(repository: Repository, commit: str, notes: Notes) -> dict[str, Version]:
    files = {}
    for line in names(repository.run("ls-tree", "-r", "-z", commit)):
        about, _, path = line.partition("\t")
        mode, _, name = about.split()
        if found := version(mode, name, path, notes):
            files[path] = found
    return files


def _trees(repository: Repository, before: str, after: str, old: Notes, new: Notes) -> dict[str, Change]:
    fields = names(repository.run("diff-tree", "-r", "-t", "-z", "--no-renames", before, after))
    changes = {}
    for about, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_name, new_name, _ = about[1:].split()
        was, now = (FOLDER if stat.S_ISDIR(int(mode, 8)) else None for mode in (old_mode, new_mode))
        if was != now:
            changes[f"{path}/"] = Change(was, now)
        elif not was:
            changes[path] = Change(
                version(old_mode, old_name, path, old), version(new_mode, new_name, path, new)
            )
    return changes


def _modes(
    repository: Repository, after: str, old: Notes, new: Notes, changes: dict[str, Change]
) -> dict[str, Change]:
    """Files whose permissions alone changed, in a way that git does not record."""
    paths = {path for path, _ in old.modes.items() ^ new.modes.items()} - changes.keys()
    files = files_of(repository, after, new) if paths else {}
    return {
        path: Change(version("100755" if now.mode & 0o100 else "100644", now.object, path, old), now)
        for path in paths
        if (now := files.get(path))
    }


def _were_ignored(repository: Repository, changes: dict[str, Change]) -> set[str]:
    """The added files that were perhaps there all along, under an ignore rule that has gone."""
    rules = {
        path: change.old.object
        for path, change in changes.items()
        if Path(path).name == ".gitignore" and change.old and change.old.regular
    }
    added = [f"./{path}" for path, change in changes.items() if change.old is None and path[-1] != "/"]
    if not (rules and added):
        return set()
    with tempfile.TemporaryDirectory(dir=repository.path) as folder:
        for path, content in zip(rules, repository.contents(rules.values()), strict=True):
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        arguments, env = ("check-ignore", "--no-index", "-z", "--stdin"), {"GIT_WORK_TREE": folder}
        found = repository.run(*arguments, stdin=listed(added), cwd=Path(folder), env=env, good=(0, 1))
    return {path.removeprefix("./") for path in names(found)}
