"""Applies a rewind's plan to the files on disk. It is safe to run again after an interruption."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.files import git_folders, git_restore, packs
from orchestrator.files.disk import Disk
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Repository
from orchestrator.model.changes import FOLDER, REF, Change, Changes, Omission, Version

_DRAFT = ".segue-restoring"
_IN_TRANSIT = ".segue-moving-"


def apply(repository: Repository, directory: Path, changes: Changes) -> list[str]:
    """Returns the files that it skipped, because they are not writable or have changed since the plan."""
    directory.mkdir(parents=True, exist_ok=True)
    with repository.locked(), _unlocked(directory, changes):
        disk = Disk(directory, changes.values())
        with packs.writing(repository) as objects:
            now = {
                path: disk.version(objects, path, it.repository, it.old.object if it.old else "")
                for path, it in changes.items()
            }
            objects.discard()
        for path, found in now.items():
            sides = changes[path][:2]
            large_file = found and found.omitted == "large" and path[-1] != "/"
            if found and large_file and any(it and it.stored for it in sides):
                name = repository.name("hash-object", "--no-filters", str(directory / path))
                now[path] = hashed if (hashed := Version(found.mode, name)) in sides else found
        due = {path: it for path, it in changes.items() if it.old != it.new and _is_due(path, it, now[path])}
        differing = (path for path, it in changes.items() if now[path] != it.new and path[-1] != "/")
        left = set(differing) - due.keys()
        work = _Restorer(directory, left)
        work.move_aside(due, now)
        work.remove(due)
        work.make(repository, due)
        work.move_back(changes)
        work.move_refs(repository, due)
        for path, change in sorted(due.items(), reverse=True):
            if path[-1] == "/" and change.new not in (None, FOLDER):
                work.set_mode(path, change.new)
    return sorted(left)


def _is_due(path: str, change: Change, now: Version | None) -> bool:
    """Whether the change still has to be made. An interrupted run may have emptied the path already."""
    if path[-1] == "/" and not change.omitted:
        return True
    if now and change.old and now.omitted:
        return now.identity == change.old.identity
    return now == change.old or (now is None and change.new is not None and bool(change.omitted))


def lay_out(repository: Repository, commit: str, target: Path, git: bool = False) -> dict[str, Omission]:
    """Writes a checkpoint's files into an empty folder, and returns the paths that it had omitted.

    `git` adds the git folders. A `.git` file is never written, since it leads to the real repository.
    """
    with repository.reading() as read:
        files = Checkpoint(repository, read, commit).everything()
    wanted = {
        path: Change(None, entry.version)
        for path, entry in files.items()
        if not entry.omission and ".git" not in (path.split("/")[-1:] if git else path.split("/"))
    }
    repository.require(it.new.object for it in wanted.values() if it.new and it.new.stored)
    apply(repository, target, wanted)
    return {path: entry.omission.omitted for path, entry in files.items() if entry.omission}


class _Restorer:
    def __init__(self, directory: Path, left: set[str]) -> None:
        self._directory, self._left = directory, left

    @contextmanager
    def _trying(self, path: str) -> Iterator[Path]:
        try:
            yield self._directory / path
        except OSError:
            self._left.add(path)

    def _transit(self, version: Version) -> Path:
        return self._directory / f"{_IN_TRANSIT}{version.identity}"

    def move_aside(self, due: Changes, now: dict[str, Version | None]) -> None:
        """Moves omitted files to temporary names first, since two of them may swap places."""
        wanted = {change.new.identity for change in due.values() if change.new and change.new.omitted}
        for path, change in due.items():
            if change.old and change.old.identity in wanted and now[path]:
                with self._trying(path) as place:
                    place.rename(self._transit(change.old))

    def move_back(self, changes: Changes) -> None:
        origins = {it.old.identity: path for path, it in changes.items() if it.old and it.old.omitted}
        for path, change in changes.items():
            if change.new and change.new.omitted and os.path.lexists(waiting := self._transit(change.new)):
                for each in (path, origins.get(change.new.identity, path)):
                    with self._trying(each) as place:
                        self._make_parents(each)
                        if os.path.lexists(place):
                            raise FileExistsError(place)
                        waiting.rename(place)
                        if not place.is_symlink():
                            place.chmod(stat.S_IMODE(change.new.mode))
                        break
                else:
                    self._left.add(waiting.name)

    def remove(self, due: Changes) -> None:
        for path, change in sorted(due.items(), reverse=True):
            replaced = change.new is None or bool(change.new.omitted)
            if not (change.old and replaced) or change.old.omitted or path in self._left:
                continue
            if change.ref:
                with self._trying(path):
                    git_restore.write_ref(
                        self._directory / change.repository, path.removeprefix(change.repository), None
                    )
            elif path[-1] != "/":
                with self._trying(path) as place:
                    place.unlink(missing_ok=True)
            elif Disk(self._directory).is_folder(path):
                with suppress(OSError):  # It may hold something that is not ours to remove.
                    if _holds_only_bytecode(place := self._directory / path):
                        shutil.rmtree(place / "__pycache__")
                    place.rmdir()

    def make(self, repository: Repository, due: Changes) -> None:
        with repository.reading() as read:
            for path, (old, new, *_) in sorted(due.items()):
                if new and not new.omitted and new.mode != REF and path not in self._left:
                    with self._trying(path) as place:
                        self._make_parents(f"{path}_" if path[-1] == "/" else path)
                        # It may be there under a name that differs only in case.
                        if new.stored and old is None and os.path.lexists(place):
                            raise FileExistsError(place)
                        if new.stored:
                            _write(place, new, read(new.object))

    def move_refs(self, repository: Repository, due: Changes) -> None:
        """Sets refs last, once their commits are back. Restoring `packed-refs` may have set them already."""
        disk = Disk(self._directory)
        for path, change in due.items():
            name = path.removeprefix(change.repository)
            if change.ref and disk.ref(change.repository, name) != change.new:
                with self._trying(path):
                    if change.new:
                        git = self._directory / git_folders.common_of(change.repository)
                        if not git_restore.has_objects(repository, git, [change.new.object]):
                            raise FileNotFoundError(change.new.object)  # It would break the repository.
                        self._make_parents(path)
                    value = change.new.object if change.new else None
                    git_restore.write_ref(self._directory / change.repository, name, value)

    def set_mode(self, path: str, version: Version | None) -> None:
        if version and not version.omitted and path not in self._left:
            with suppress(FileNotFoundError), self._trying(path) as place:
                place.chmod(stat.S_IMODE(version.mode))

    def _make_parents(self, path: str) -> None:
        """Creates a path's folders, but never through a link, which could lead out of the directory."""
        place = self._directory
        for part in Path(path).parts[:-1]:
            place /= part
            with suppress(FileExistsError):
                place.mkdir()
            if not stat.S_ISDIR(place.lstat().st_mode):
                raise NotADirectoryError(place)


def _holds_only_bytecode(folder: Path) -> bool:
    only_cache = os.listdir(folder) == ["__pycache__"]
    return only_cache and all(name.endswith(".pyc") for name in os.listdir(folder / "__pycache__"))


@contextmanager
def _unlocked(directory: Path, changes: Changes) -> Iterator[None]:
    """Makes read-only folders writable for the length of the block."""
    folders = {str(parent) for path in changes for parent in Path(f"{path}_").parents}
    locked = {}
    for folder in sorted(folders):
        with suppress(OSError):
            mode = (place := directory / folder).lstat().st_mode
            read_only = stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU
            if read_only and os.path.realpath(place) == os.path.normpath(place):
                place.chmod(mode | stat.S_IRWXU)
                locked[folder] = mode
    try:
        yield
    finally:
        for folder, mode in reversed(locked.items()):
            if not ((change := changes.get(f"{folder}/")) and change.new):
                with suppress(OSError):
                    (directory / folder).chmod(mode)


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
