"""Removes the lock files of a git that was killed with its command, which would block the user's git."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.files import git_folders
from orchestrator.files.comparison import CLOCK_LAG
from orchestrator.files.sandbox.access import Table, access
from orchestrator.session.rewinding import named

# By name, since a folder with someone's `uv.lock` can be made to look like a git folder.
_LOCKED = ("index", "HEAD", "ORIG_HEAD", "config", "packed-refs", "shallow", "reftable/tables.list")
_TAKE_NO_LOCK = {"cat-file", "fsmonitor--daemon", "credential-cache--daemon"}
_WAITS = 10
_WAIT_SECONDS = 0.2


def sweep(folders: Iterable[Path], began: float, table: Table) -> Iterator[str]:
    """Yields notices. It looks only at locks that the command, which began at `began`, could have made."""
    for folder in folders:
        locks = {it: made for it in _locks(folder, table) if (made := _made(it)) >= began - CLOCK_LAG}
        for _ in range(_WAITS):
            if not locks:
                break
            time.sleep(_WAIT_SECONDS)  # An editor's library holds a lock for a moment, with no git process.
            busy = _git_runs_in(folder)
            locks = {lock: made for lock, made in locks.items() if _made(lock) == made}
            if locks and not busy:
                with suppress(OSError):
                    for lock in locks:
                        lock.unlink()
                    yield f"Git was ended before it had finished, so its locks were removed: {_named(locks)}."
                    locks = {}
        if locks:
            yield (
                f"These locks may belong to a git of the user's that still runs: {_named(locks)}. "
                "If they remain after it has ended, delete them."
            )


def _locks(folder: Path, table: Table) -> list[Path]:
    found = [folder / f"{name}.lock" for name in _LOCKED]
    found += (
        Path(at, it) for at, _, names in os.walk(folder / "refs") for it in names if it.endswith(".lock")
    )
    return [it for it in found if it.is_file() and it == it.resolve() and access(table, it) == "write"]


def _made(lock: Path) -> float:
    try:
        return lock.lstat().st_ctime
    except OSError:
        return 0


def _git_runs_in(folder: Path) -> bool:
    """Git closes a lock file while an editor or a hook runs, so open files say nothing."""
    import psutil

    common = git_folders.pointer(folder / "commondir") or folder
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name() == "git" and _TAKE_NO_LOCK.isdisjoint(process.cmdline()):
                git = git_folders.find(cwd := Path(process.cwd()))
                if (git and git.common == common) or cwd.is_relative_to(common):
                    return True
    return False


def _named(locks: Iterable[Path]) -> str:
    return named([*map(str, locks)])
