"""Reports files the moment that they are saved, where the system can: on Linux, through inotify."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inotify_simple import INotify

LIMITS = Path("/proc/sys/fs/inotify")


class Watcher:
    """Paths are relative to `directory`, and a folder's ends with a slash."""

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
        """Waits at most that long, and returns the files that were saved and the folders that appeared."""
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
    if sys.platform != "linux":
        yield None
        return
    from inotify_simple import INotify

    instances, watches = (int((LIMITS / f"max_user_{it}").read_text()) for it in ("instances", "watches"))
    with socket.socket(socket.AF_UNIX) as slot:
        if rank := next((n for n in range(1, min(instances // 2, 64) + 1) if _claim(slot, n)), 0):
            with INotify() as inotify:
                yield Watcher(inotify, directory, watches // (10 * rank))  # The 64 shares add up to 0.47.
        else:
            yield None


def _claim(slot: socket.socket, number: int) -> bool:
    """A name in the abstract namespace is a lock that needs no file, and ends with its process."""
    with suppress(OSError):
        slot.bind(f"\0segue-saves-{os.getuid()}-{number}")
        return True
    return False
