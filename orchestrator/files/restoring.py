"""Taking steps back: first a plan, which changes nothing, and then carrying it out, which can be repeated."""

import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.checkpoints import notes_of, status_of
from orchestrator.files.comparison import files_of
from orchestrator.files.merging import carry
from orchestrator.files.repository import Repository, listed
from orchestrator.model.changes import FOLDER, Change, Changes, Version, files_in

_DRAFT = ".segue-restoring"


class Plan(NamedTuple):
    changes: dict[str, Change]
    """From what is there now. Where there are collisions, this is what forcing would do."""
    collisions: list[str]


def plan(repository: Repository, directory: Path, session: str, steps: Sequence[Changes]) -> Plan:
    """`steps` are oldest first. Whatever the plan would overwrite is stored, so it can be undone."""
    with repository.locked():
        now = _present(repository, directory, {path for step in steps for path in step})
        wanted, collisions = dict(now), set()
        for step in reversed(steps):
            for path, (old, new) in step.items():
                wanted[path], clean = carry(repository, Change(new, old), wanted[path])
                collisions |= set() if clean else {path}
        changes = {path: Change(now[path], wanted[path]) for path in now if now[path] != wanted[path]}
        blocking = _present(repository, directory, _in_the_way(directory, changes) - changes.keys())
        changes |= {path: Change(found, None) for path, found in blocking.items()}
        objects = {side.object for change in changes.values() for side in change if side and side.object}
        repository.require(objects)
        if objects:
            repository.keep(session, repository.tree((name, 0o100644, name) for name in objects))
    collisions = (collisions & changes.keys()) | {path for path in blocking if path[-1] != "/"}
    return Plan(dict(sorted(changes.items())), sorted(collisions))


def apply(repository: Repository, directory: Path, changes: Changes) -> list[str]:
    """Returns the files that were left alone: they cannot be written, or have changed since the plan."""
    with repository.locked():
        now = _present(repository, directory, changes)
        left = [path for path in files_in(changes) if now[path] not in changes[path]]
        todo = {path: new for path, (old, new) in changes.items() if now[path] == old}
        for path in sorted((path for path, new in todo.items() if new is None), reverse=True):
            try:
                (os.rmdir if path.endswith("/") else os.unlink)(directory / path)
            except OSError:  # A folder may hold something that is not ours to remove.
                left.append(path)
        made = {path: new for path, new in sorted(todo.items()) if new}
        contents = repository.contents(new.object for new in made.values() if new.object)
        for path, new in made.items():
            content, target = next(contents) if new.object else b"", directory / path
            try:
                _make_folder(directory, path.rpartition("/")[0])
                if new.object:
                    _write(target, new, content)
            except OSError:
                left.append(path)
    return sorted(path for path in left if not path.endswith("/"))


def lay_out(repository: Repository, commit: str, target: Path) -> None:
    """Writes a whole checkpoint into an empty folder."""
    [notes] = notes_of(repository, commit)
    files = files_of(repository, commit, notes) | dict.fromkeys(notes.bare, FOLDER)
    apply(repository, target, {path: Change(None, found) for path, found in files.items()})


def _present(repository: Repository, directory: Path, paths: Iterable[str]) -> dict[str, Version | None]:
    """Each path as it is now, with its content stored."""
    found: dict[str, Version | None] = {}
    folders: dict[str, bool] = {}
    plain: dict[str, int] = {}
    for path in paths:
        status = status_of(directory, path.rstrip("/"), folders)
        found[path], mode = None, status.st_mode if status else 0
        if path.endswith("/"):
            found[path] = FOLDER if stat.S_ISDIR(mode) else None
        elif stat.S_ISLNK(mode):
            found[path] = Version(stat.S_IFLNK, repository.store(os.fsencode(os.readlink(directory / path))))
        elif stat.S_ISREG(mode):
            plain[path] = mode
    # Git takes one path a line, and a quoted one may hold anything.
    quoted = ("".join(f"\\{byte:03o}" for byte in listed([str(directory / path)])[:-1]) for path in plain)
    lines = "".join(f'"{each}"\n' for each in quoted).encode()
    stored = repository.name("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=lines).split()
    return found | {
        path: Version(mode, name) for (path, mode), name in zip(plain.items(), stored, strict=True)
    }


def _in_the_way(directory: Path, changes: Changes) -> set[str]:
    """Files where the plan needs a folder, and whatever is in a folder where it needs a file."""
    found, folders = set(), dict[str, bool]()
    for path in (path for path, change in changes.items() if change.new):
        for parent in map(str, Path(f"{path}_").parents[:-1]):
            if (status := status_of(directory, parent, folders)) and not stat.S_ISDIR(status.st_mode):
                found.add(parent)
        if (
            path[-1] != "/"
            and (status := status_of(directory, path, folders))
            and stat.S_ISDIR(status.st_mode)
        ):
            found.add(f"{path}/")
            for inner in (directory / path).rglob("*"):
                folder = inner.is_dir() and not inner.is_symlink()
                found.add(f"{inner.relative_to(directory)}{'/' * folder}")
    return found


def _make_folder(directory: Path, path: str) -> None:
    """Never through a link, which could lead out of the directory."""
    for part in Path(path).parts:
        directory /= part
        with suppress(FileExistsError):
            directory.mkdir()
        if directory.is_symlink() or not directory.is_dir():
            raise NotADirectoryError(directory)


def _write(target: Path, version: Version, content: bytes) -> None:
    draft = target.with_name(_DRAFT)
    draft.unlink(missing_ok=True)
    if not version.regular:
        draft.symlink_to(os.fsdecode(content))
    else:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            file.flush()
            with suppress(OSError):  # Only root may give a file away.
                owner = (target if target.exists() else target.parent).stat()
                shutil.chown(draft, owner.st_uid, owner.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(version.mode))
            os.fsync(file.fileno())
    draft.replace(target)
