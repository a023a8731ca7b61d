"""Reads the current state of single paths on disk, in the form that checkpoints use."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.files import git_folders, omissions
from orchestrator.files.packs import Pack
from orchestrator.model.changes import Change, Version


def head(file: Path, size: int = 2**20) -> bytes:
    """Reads the start of a regular file. Anything else is empty."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(size)
    return b""


class Disk:
    """A view of a directory. It caches folder listings, so make a new one after any change."""

    def __init__(self, directory: Path, changes: Iterable[Change] = ()) -> None:
        """Files that `changes` list as omitted are recognised by identity, and are not read."""
        self.directory, self._known = directory, dict[str, set[Version]]()
        for side in (side for change in changes for side in change[:2] if side and side.omitted):
            self._known.setdefault(side.identity, set()).add(side)
        self._names: dict[str, set[str]] = {}
        self._refs = git_folders.Refs(self._content)

    def status(self, path: str) -> os.stat_result | None:
        """Returns None if no file has exactly this name, or if the path goes through a link.

        A file system that ignores case would otherwise answer for `Button.tsx` with `button.tsx`.
        """
        parent, _, name = path.rstrip("/").rpartition("/")
        if name != ".." and name not in self.names(parent):
            return None
        try:
            return os.lstat(f"{self.directory}/{path.rstrip('/')}")
        except OSError:
            return None

    def names(self, folder: str) -> set[str]:
        if folder not in self._names:
            self._names[folder] = set()
            if not folder or self.is_folder(folder):
                with suppress(OSError):
                    self._names[folder] = set(os.listdir(f"{self.directory}/{folder}"))
        return self._names[folder]

    def is_folder(self, path: str) -> bool:
        return (status := self.status(path)) is not None and stat.S_ISDIR(status.st_mode)

    def below(self, folder: str) -> list[str]:
        """Lists every path in a folder, at any depth."""
        found = [f"{folder.rstrip('/')}/"]
        for above in found:
            for name in self.names(above[:-1]) if above[-1] == "/" else ():
                found.append(f"{above}{name}{'/' * self.is_folder(above + name)}")
        return found[1:]

    def version(self, objects: Pack, path: str, repository: str = "", expected: str = "") -> Version | None:
        """Returns the path's current version, and stores its content unless that is the object `expected`."""
        if repository and git_folders.is_ref(name := path.removeprefix(repository)):
            return self.ref(repository, name)
        status, place = self.status(path), self.directory / path
        if status is None or stat.S_ISDIR(status.st_mode) != path.endswith("/"):
            return None
        for known in self._known.get(omissions.identity(place, status), ()) if self._known else ():
            found = omissions.omitted(place, status, known.omitted)
            if path[-1] == "/" or found.signature == known.signature:
                return found
        if stat.S_ISDIR(status.st_mode):
            return Version(status.st_mode)
        if stat.S_ISLNK(status.st_mode):
            return Version(stat.S_IFLNK, objects.add(os.fsencode(os.readlink(place)), unless=expected))
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > omissions.MAX_FILE_BYTES:
            return omissions.omitted(place, status, "large")
        try:
            content = place.read_bytes()
        except PermissionError:
            return omissions.omitted(place, status, "unreadable")
        return Version(status.st_mode, objects.add(content, unless=expected))

    def ref(self, repository: str, name: str) -> Version | None:
        return self._refs.value(repository, name)

    def refs(self, repository: str) -> set[str]:
        """Returns the paths of all the repository's refs."""
        loose = (path for path in self.below(f"{repository}refs") if path[-1] != "/")
        return {*loose, *(repository + name for name in self._refs.packed(repository))}

    def _content(self, path: str) -> bytes | None:
        status = self.status(path)
        return (self.directory / path).read_bytes() if status and stat.S_ISREG(status.st_mode) else None
