"""Restores the user's git refs and index in a rewind, and describes what changed in git."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files import git_folders
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Repository, listed, names
from orchestrator.model.changes import Change, Changes, Version, ref_name
from orchestrator.model.errors import SegueError

_NO_OBJECT = "0" * 40
_OBJECT = re.compile(r"\b(?!0{40})[0-9a-f]{40}\b")
_STASHES = "logs/refs/stash"
_KEPT_PLAIN = ("-c", "index.skipHash=false")
"""Format 2's repositories have `index.skipHash` on, and not every program can read such an index."""


def carry_index(repository: Repository, change: Change, onto: Version | None) -> Version | None:
    """Applies a change to the index entry by entry, so that what was staged since stays staged."""
    old, new = change.old, change.new
    if not (old and onto and old.regular and onto.regular) or (new and not new.regular):
        return new if onto is None or onto == old else onto
    with tempfile.TemporaryDirectory(dir=repository.path) as folder, repository.reading() as read:
        index = Path(folder, "index")
        env = {"GIT_INDEX_FILE": str(index)}

        def entries(version: Version | None) -> dict[str, list[str]]:
            found: dict[str, list[str]] = {}
            if version:
                index.write_bytes(read(version.object))
                for line in names(repository.run("ls-files", "-z", "--stage", env=env)):
                    found.setdefault(line.partition("\t")[2], []).append(line)
            return found

        try:
            was, wanted, now = entries(old), entries(new), entries(onto)
        except SegueError:  # It is damaged, or in a format that only its own repository can read.
            return new if onto == old else onto
        paths = [it for it in was.keys() | wanted.keys() if wanted.get(it) != was.get(it) == now.get(it)]
        if not paths or now == was:
            return new if paths else onto
        lines = [f"0 {_NO_OBJECT}\t{path}" for path in paths]
        lines += [line for path in paths for line in wanted.get(path, ())]
        repository.run(*_KEPT_PLAIN, "update-index", "-z", "--index-info", stdin=listed(lines), env=env)
        return Version(onto.mode, repository.store(index.read_bytes()))


def same_index(repository: Repository, one: Version | None, other: Version | None) -> bool:
    """Whether two versions of the index stage the same files."""
    if not (one and other) or one == other:
        return one == other
    return carry_index(repository, Change(one, other), one) == one


def has_objects(repository: Repository, git: Path, values: Collection[str]) -> bool:
    """Whether the user's git folder has the objects that these refs or reflogs name."""
    asked = "".join(f"{name}\n" for value in values for name in _OBJECT.findall(value)).encode()
    if not (asked and (git / "objects").is_dir()):
        return not asked
    env = {"GIT_OBJECT_DIRECTORY": str(git / "objects")}
    return b" missing\n" not in repository.run("cat-file", "--batch-check", stdin=asked, env=env)


def pruned_since(repository: Repository, directory: Path, commit: str, changes: Changes) -> Changes:
    """Returns, as deletions, a checkpoint's git objects that are gone, if refs would go back to one.

    Once a step has deleted a branch, the user's own `git gc` may remove its commits.
    """
    needed, found = dict[str, list[str]](), dict[str, Change]()
    with repository.reading() as read:
        for path, (old, new, inside, *_) in changes.items():
            if old and old != new and (changes[path].ref or path == inside + _STASHES):
                value = os.fsdecode(read(old.object)) if old.stored else old.object
                needed.setdefault(git_folders.common_of(inside), []).append(value)
        for inside, values in needed.items():
            if not has_objects(repository, directory / inside, values):
                before, objects = Checkpoint(repository, read, commit), f"{inside}objects/"
                for path, entry in before.walk(before.entry(objects), objects):
                    wanted = entry.version.regular and not path.startswith(f"{objects}info/")
                    if wanted and "multi-pack-index" not in path and not (directory / path).exists():
                        found[path] = Change(entry.version, None, inside)
    return found


def made_or_removed(changes: Mapping[str, Change]) -> dict[str, str]:
    """Returns the git folders that were added or deleted whole, each with which of the two."""
    heads = (it for path, it in changes.items() if it.ref and path == f"{it.repository}HEAD")
    return {it.repository: it.kind for it in heads if it.kind != "modified"}


def moves(changes: Mapping[str, Change]) -> list[str]:
    """Describes each change to a branch, tag, stash or repository in one line."""
    lines, whole = [], made_or_removed(changes)
    for path, change in changes.items():
        inside, name = change.repository, path.removeprefix(change.repository)
        if inside in whole:
            lines += [f"the repository {inside}: {whole[inside]}"] if name == "HEAD" else []
        elif change.foreign:
            continue
        elif change.ref and change.old != change.new and not git_folders.is_history(name):
            lines.append(f"{ref_name(path, inside)}: {_short(change.old)} → {_short(change.new)}")
        elif inside and (name == _STASHES or (change.old and git_folders.is_history(name))):
            lines.append(f"{'the list of stashes' if name.endswith('/stash') else 'the history'} in {inside}")
        elif inside and not change.ref and name not in ("index", "packed-refs") and path[-1] != "/":
            lines += [path] if change.old != change.new and not git_folders.is_history(name) else []
    return list(dict.fromkeys(lines))


def _short(version: Version | None) -> str:
    if version is None:
        return "none"
    if version.object.startswith("ref: "):
        return version.object.removeprefix("ref: ").removeprefix("refs/heads/")
    return version.object[:8]


def write_ref(folder: Path, name: str, value: str | None) -> None:
    """Sets or deletes a ref under git's own locks. `git update-ref` would run the repository's hooks."""
    file = folder / name
    for each in (file, folder / "logs" / name):
        if os.path.realpath(each.parent) != os.path.normpath(each.parent):  # It could lead anywhere.
            raise NotADirectoryError(each.parent)
    if value is not None:
        if file.is_dir() and not file.is_symlink():  # It held branches whose names began with this one's.
            for inner, _, _ in os.walk(file, topdown=False):
                os.rmdir(inner)
        _replace(file, os.fsencode(value) + b"\n")
        return
    with suppress(FileNotFoundError):
        lines = (folder / "packed-refs").read_bytes().splitlines(keepends=True)
        wanted = os.fsencode(f" {name}\n")
        gone = {n for n, line in enumerate(lines) if line.endswith(wanted)}
        gone |= {n + 1 for n in gone if lines[n + 1 : n + 2] and lines[n + 1].startswith(b"^")}
        if gone:
            _replace(folder / "packed-refs", b"".join(line for n, line in enumerate(lines) if n not in gone))
    for base in (folder, folder / "logs"):
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            (base / name).unlink()
        for parent in Path(name).parents[:-3]:
            with suppress(OSError):
                (base / parent).rmdir()


def _replace(file: Path, content: bytes) -> None:
    lock = file.with_name(f"{file.name}.lock")
    # A lock with this very content is one that a killed rewind left.
    if lock.is_symlink() or not (lock.is_file() and lock.read_bytes() == content):
        with lock.open("xb") as opened:
            opened.write(content)
            opened.flush()
            os.fsync(opened.fileno())
    lock.replace(file)
