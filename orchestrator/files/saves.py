"""Reports files the moment that they are saved, through inotify on Linux and FSEvents on macOS."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from inotify_simple import INotify

INOTIFY = sys.platform == "linux"
LIMITS = Path("/proc/sys/fs/inotify")


class Watcher(Protocol):
    """Paths are relative to the directory, and a folder's ends with a slash."""

    def add(self, folder: str) -> None: ...

    def read(self, seconds: float) -> set[str]:
        """Waits a little, and returns the files that were saved and the folders that appeared."""


class TreeWatcher:
    """Watches the whole directory, which costs FSEvents no more than one folder."""

    def __init__(self, directory: Path) -> None:
        import watchfiles

        self._prefix, self._folders = f"{directory}/", set[str]()
        self.changes = watchfiles.watch(
            directory, watch_filter=None, debounce=10, step=10, rust_timeout=50, yield_on_timeout=True
        )
        next(self.changes)  # It begins only now.

    def add(self, folder: str) -> None:
        self._folders.add(folder)

    def read(self, seconds: float) -> set[str]:
        paths = {path for _, path in next(self.changes, ()) if path.startswith(self._prefix)}
        named = ((path, path.removeprefix(self._prefix)) for path in paths)
        found = (
            name + "/" * _is_folder(path)
            for path, name in named
            if name[: name.rfind("/") + 1] in self._folders
        )
        return {name for name in found if name not in self._folders}


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


class FolderWatcher:
    """Watches each folder with inotify, up to its share of the system's limit."""

    def __init__(self, inotify: "INotify", directory: Path, most_folders: int) -> None:
        from inotify_simple import flags

        self._inotify, self._directory, self._most_folders, self._flags = (
            inotify,
            directory,
            most_folders,
            flags,
        )
        self._folders: dict[int, str] = {}

    def add(self, folder: str) -> None:
        flags = self._flags
        wanted = flags.CLOSE_WRITE | flags.MOVED_TO | flags.CREATE | flags.DONT_FOLLOW | flags.ONLYDIR
        if len(self._folders) < self._most_folders:
            with suppress(OSError):
                self._folders[self._inotify.add_watch(self._directory / folder, wanted)] = folder

    def read(self, seconds: float) -> set[str]:
        paths, flags = set(), self._flags
        for event in self._inotify.read(int(seconds * 1000) + 1):
            if event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)
            elif event.name and event.mask != flags.CREATE and event.wd in self._folders:
                paths.add(self._folders[event.wd] + event.name + "/" * bool(event.mask & flags.ISDIR))
        return paths


@contextmanager
def watching(directory: Path) -> Iterator[Watcher | None]:
    """Editors and dev servers need inotify too, so all sessions together leave them half of its limits."""
    if not INOTIFY:
        with closing((tree := TreeWatcher(directory)).changes):
            yield tree
        return
    from inotify_simple import INotify

    instances, watches = (int((LIMITS / f"max_user_{it}").read_text()) for it in ("instances", "watches"))
    with socket.socket(socket.AF_UNIX) as slot:
        if rank := next((n for n in range(1, min(instances // 2, 64) + 1) if _claim(slot, n)), 0):
            with INotify() as inotify:
                # The 64 shares add up to 0.47.
                yield FolderWatcher(inotify, directory, watches // (10 * rank))
        else:
            yield None


def _claim(slot: socket.socket, number: int) -> bool:
    """A name in the abstract namespace is a lock that needs no file, and ends with its process."""
    with suppress(OSError):
        slot.bind(f"\0segue-saves-{os.getuid()}-{number}")
        return True
    return False
