"""Makes a trial's copy of the files, and afterwards keeps only what the trial changed in it.

The agent may have left links anywhere, so nothing here reads or writes through one.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from eventstore.codec import pack, unpack
from orchestrator.files import shared_dependencies, trial_history
from orchestrator.files.listings import Checkpoint, FileEntry
from orchestrator.files.repository import Repository
from orchestrator.files.sandbox import caches
from orchestrator.model.changes import REBUILT, is_under
from orchestrator.model.errors import SegueError
from orchestrator.model.trial import Trial
from orchestrator.system.engine_files import write_private

_Stamps = dict[str, list[int]]


class TrialCopy:
    def __init__(self, trial: Trial, checkpoints: Path) -> None:
        self._trial, self._origin, folder = trial, Path(trial.files.origin), Path(trial.folder)
        self._repository = Repository.of(checkpoints, trial.files.store)
        self.top, self.cwd, self.changes = folder / "trial", Path(trial.copy_path), folder / "changes"
        self._stamps = folder / "trial.stamps"
        """It is there while the copy is whole."""
        self._removed = folder / "changes.removed"
        """It is there once `changes` is whole."""

    @property
    def is_made(self) -> bool:
        return self._stamps.exists()

    @property
    def is_put_away(self) -> bool:
        return self._removed.exists()

    @property
    def origin_top(self) -> Path:
        depth = len(Path(self._trial.files.inner).parts)
        return self._origin.parents[depth - 1] if depth else self._origin

    @cached_property
    def _hidden(self) -> list[str]:
        return [os.path.relpath(path, self._origin) for path in self._trial.hidden]

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables that must differ. Git's address is for a user who set one in the project."""
        return {"EMAIL": env.get("EMAIL") or "segue@localhost"} | shared_dependencies.relocated(
            env, self.origin_top, self.top
        )

    def sight(self) -> tuple[list[Path], list[Path]]:
        """Returns what the sandbox must show, and what it must hide."""
        files = self._trial.files
        homes = [self._origin, *[Path(files.project)] * bool(files.project)]
        shared = [home / path for home in homes for path in files.shared]
        hidden = [*homes, self.origin_top / ".git", *map(Path, self._trial.hidden)]
        shared += [self.origin_top, self.top] * bool(files.inner)
        objects = [Path(files.objects)] * bool(files.objects)
        return shared + objects * self._trial.history, hidden + [it.parent for it in objects]

    def make(self, undone: Callable[[str], bool] = lambda path: False) -> list[str]:
        """Lays out the files, with what the trial has changed. Returns the changes that `undone` left out."""
        self.remove()
        self.cwd.mkdir(mode=0o700, parents=True)
        if self._trial.files.commit:
            self._lay_out()
        stamps, left_out = self._stamp_all(), []
        for path, source in self.changed().items():
            if source and _is_folder(source) and _is_folder(self._root_of(path) / path):
                continue
            if undone(path):
                left_out.append(path)
            else:
                self.put(path, source)
        write_private(self._stamps, pack(stamps))
        return left_out

    def changed(self) -> dict[str, Path | None]:
        """Returns each path that the trial changed, with its new content or None, removals first."""
        if not self.is_put_away:
            return {}
        written = {path: self.changes / path for path, _ in _stamps(self.changes)}
        return dict.fromkeys(unpack(self._removed.read_bytes())) | written

    def put(self, path: str, source: Path | None) -> None:
        """Makes a path of the copy what `source` is, without a folder's contents. None removes it."""
        place = root = self._root_of(path)
        for part in Path(path).parts[:-1]:
            if not _is_folder(place := place / part):
                if source is None:
                    return
                place.unlink(missing_ok=True)
                place.mkdir()
        _put(root / path, source)

    def follow_edits(self, number: int, old: str, new: str) -> None:
        """Makes the user's edits in the copy, once. Where both changed the same lines, the user wins."""
        if (done := Path(self._trial.folder, f"edits-{number}")).exists():
            return
        with (
            self._repository.reading() as read,
            tempfile.TemporaryDirectory(dir=self._trial.folder) as folder,
        ):
            base, theirs, ours = (Path(folder, name) for name in ("base", "theirs", "ours"))
            for path, (before, after) in edits_between(self._repository, old, new).items():
                if self._is_hidden(path):
                    continue
                if after:
                    theirs.write_bytes(read(after.object))
                    place = self.cwd / path
                    if before and os.path.realpath(place) == str(place) and place.is_file():
                        base.write_bytes(read(before.object))
                        shutil.copyfile(place, ours)
                        merge = "merge-file", "--theirs", "-p", *map(str, (ours, base, theirs))
                        with suppress(SegueError):  # Binary files are not merged.
                            theirs.write_bytes(self._repository.run(*merge))
                    theirs.chmod(stat.S_IMODE(after.mode) | stat.S_IWUSR)
                self.put(path, theirs if after else None)
        done.touch()

    def bring(self, path: str) -> None:
        """Makes a file or a folder of the copy what it is in the original today."""
        self.put(path, None)
        if (source := self._origin / path).is_dir():
            self.put(path, source.resolve())
            for inner, _ in _stamps(source):
                self.put(f"{path}/{inner}", source / inner)
        elif source.exists():
            self.put(path, source.resolve())

    def put_away(self) -> None:
        """A kill at any point leaves either the copy or its changes whole."""
        if not self.is_made:
            return
        before: _Stamps = unpack(self._stamps.read_bytes())
        now = self._stamp_all() if os.path.realpath(self.cwd) == str(self.cwd) else {}
        self._removed.unlink(missing_ok=True)
        caches.remove(self.changes)
        self.changes.mkdir()
        for path, stamp in now.items():
            if stamp != before.get(path):
                (self.changes / path).parent.mkdir(parents=True, exist_ok=True)
                with suppress(PermissionError):
                    _put(self.changes / path, self._root_of(path) / path)
        write_private(self._removed, pack(sorted(before.keys() - now.keys())))
        self.remove()

    def remove(self) -> None:
        self._stamps.unlink(missing_ok=True)
        caches.remove(self.top)

    def _lay_out(self) -> None:
        files = self._trial.files
        with self._repository.reading() as read:
            checkpoint = Checkpoint(self._repository, read, files.commit)
            for path, entry in sorted(checkpoint.everything().items()):
                parts, place = path.rstrip("/").split("/"), self.cwd / path
                # A `.git` file leads to a real repository.
                in_git = parts[0] == ".git" or (parts[-1] == ".git" and not entry.folder)
                if in_git or self._is_hidden(path.rstrip("/")):
                    continue
                place.parent.mkdir(parents=True, exist_ok=True)
                if entry.omission:
                    if entry.omission.omitted not in REBUILT:
                        place.symlink_to(self._origin / path)
                elif entry.folder:
                    place.mkdir(exist_ok=True)
                elif stat.S_ISLNK(entry.mode):
                    place.symlink_to(self._trial.in_copy(os.fsdecode(read(entry.object))))
                elif entry.object:
                    place.write_bytes(read(entry.object))
                    place.chmod(stat.S_IMODE(entry.mode))
                    if entry.mtime:  # Build tools go by these.
                        os.utime(place, ns=(entry.mtime, entry.mtime))
            for home in filter(None, (files.origin, files.project)):
                there = [it for it in files.shared if Path(home, it).is_dir()]
                shared_dependencies.share(Path(home), self.cwd, there)
            self._link_surroundings()
            if files.objects:
                trial_history.begin(self._trial, self.top, checkpoint)

    def _link_surroundings(self) -> None:
        """A folder inside a repository may need what is beside it. That is read where it is."""
        real, own = self.origin_top, self.top
        for part in Path(self._trial.files.inner).parts:
            with suppress(OSError):
                names = set(os.listdir(real)) - {part, ".git"}
                paths = [str((real / name).relative_to(self.origin_top)) for name in names]
                shared_dependencies.share(self.origin_top, self.top, paths)
                for name in names - set(os.listdir(own)):
                    (own / name).symlink_to(real / name)
            real, own = real / part, own / part

    def _is_hidden(self, path: str) -> bool:
        return any(is_under(path, each) for each in self._hidden)

    def _root_of(self, path: str) -> Path:
        """Paths start at the working directory, except git's own, which start at the repository's top."""
        return self.top if is_under(path, ".git") else self.cwd

    def _stamp_all(self) -> _Stamps:
        own = {path: it for path, it in _stamps(self.cwd) if not is_under(path, ".git")}
        git = self.top / ".git"
        return own | (
            {".git": []} | {f".git/{path}": it for path, it in _stamps(git)} if _is_folder(git) else {}
        )


def edits_between(
    repository: Repository, old: str, new: str
) -> dict[str, tuple[FileEntry | None, FileEntry | None]]:
    """Returns the plain files that differ between two checkpoints, except git's own."""
    with repository.reading() as read:
        before, after = (
            {
                path: it
                for path, it in Checkpoint(repository, read, commit).everything().items()
                if stat.S_ISREG(it.mode) and it.object and ".git" not in path.split("/")
            }
            for commit in (old, new)
        )
    pairs = {path: (before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys())}
    return {path: (a, b) for path, (a, b) in pairs.items() if (a and a.object) != (b and b.object)}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _put(place: Path, source: Path | None) -> None:
    if not _is_folder(place):
        place.unlink(missing_ok=True)
    elif not (source and _is_folder(source)):
        caches.remove(place)
    if source and _is_folder(source):
        place.mkdir(exist_ok=True)
    elif source:
        shutil.copy2(source, place, follow_symlinks=False)


def _stamps(top: Path) -> Iterator[tuple[str, list[int]]]:
    """Yields each folder, file and link, parents first. Any write to a file changes its stamp."""
    waiting = [""]
    for folder in waiting:
        with suppress(OSError):
            for entry in sorted(os.scandir(top / folder), key=lambda each: each.name):
                path, status = folder + entry.name, entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(f"{path}/")
                    yield path, []
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    yield path, [status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size]
