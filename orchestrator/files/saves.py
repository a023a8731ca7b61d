"""Reports files the moment that they are saved, where the system can: on Linux, through inotify."""

import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

# A user's inotify instances and watches are few, and editors and dev servers need them too.
MAX_WATCHERS = 8
MAX_FOLDERS = 2000
_WAKE_MILLISECONDS = 250


def watch(
    directory: Path,
    folders: Callable[[], Iterable[str]],
    saved: Callable[[set[str]], float],
    over: threading.Event,
) -> None:
    """Calls `saved` with paths until `over` is set. It returns the seconds to pause before the next call."""
    if sys.platform != "linux":
        return
    from inotify_simple import INotify, flags

    wanted = flags.CLOSE_WRITE | flags.MOVED_TO | flags.DONT_FOLLOW | flags.ONLYDIR
    with socket.socket(socket.AF_UNIX) as slot:
        if not any(_claim(slot, number) for number in range(MAX_WATCHERS)):
            return
        with INotify() as inotify:
            watched = {}
            for folder in sorted(folders(), key=lambda it: it.count("/"))[:MAX_FOLDERS]:
                with suppress(OSError):
                    watched[inotify.add_watch(directory / folder, wanted)] = folder
            while not over.is_set():
                if paths := {watched[it.wd] + it.name for it in inotify.read(_WAKE_MILLISECONDS) if it.name}:
                    over.wait(saved(paths))


def _claim(slot: socket.socket, number: int) -> bool:
    """A name in the abstract namespace is a lock that needs no file, and ends with its process."""
    with suppress(OSError):
        slot.bind(f"\0segue-saves-{os.getuid()}-{number}")
        return True
    return False
