"""Finds every git repository and dependency folder in a directory, quickly enough to run for each command."""

import os
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import git_folders, omissions

TICK = 0.05
"""Seconds within which two changes may get the same time."""
_MAX_FOLDERS = 100_000


class SurveyResult(NamedTuple):
    repositories: list[Path]
    """Git folders."""
    pointers: list[Path]
    """Files and links named `.git`."""
    dependencies: list[Path]
    whole: bool


class Surveyor:
    """Repeats a survey, listing again only the folders that have changed."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._folders: dict[str, tuple[int, list[str], str]] = {}

    def survey(self) -> SurveyResult:
        git, found = git_folders.find(self._cwd), SurveyResult([], [], [], True)
        seen: dict[str, tuple[int, list[str], str]] = {}
        outside = [str(git.common)] if git and not git.common.is_relative_to(self._cwd) else []
        waiting = deque((root, False) for root in (*outside, str(self._cwd)))
        while waiting and len(seen) < _MAX_FOLDERS:
            folder, installed = waiting.popleft()
            try:
                seen[folder] = _, below, kinds = self._list(folder)
            except OSError:
                continue
            found.repositories.extend([Path(folder)] if "r" in kinds else [])
            found.pointers.extend([Path(folder, ".git")] if "p" in kinds else [])
            found.dependencies.extend([Path(folder)] if "d" in kinds and not installed else [])
            waiting.extend((f"{folder}/{name}", installed or "d" in kinds) for name in below)
        self._folders = seen
        others = set(git.of_others) if git else set()
        own = [folder for folder in found.repositories if folder not in others]
        return found._replace(repositories=own, whole=not waiting)

    def _list(self, folder: str) -> tuple[int, list[str], str]:
        """Returns a folder's time, its subfolders, and flags: repository, `.git` pointer, dependencies."""
        status = os.lstat(folder)
        if (known := self._folders.get(folder)) and known[0] == status.st_ctime_ns:
            return known
        # Git can use a repository in a folder that cannot be listed, so such a folder is made readable.
        if status.st_uid == os.getuid() and ~status.st_mode & 0o500:
            os.chmod(folder, status.st_mode | 0o500)
        entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(folder)}
        folded = {name.casefold(): is_folder for name, is_folder in entries.items()}
        repository = "head" in folded and ("commondir" in folded or {"objects", "refs"} <= folded.keys())
        installed = omissions.rebuildable(os.path.basename(folder), entries) == "dependencies"
        below = [name for name, is_folder in entries.items() if is_folder]
        if repository and _is_git(folder):
            below = [name for name in below if name in ("modules", "worktrees")]
        flags = "r" * repository + "p" * (folded.get(".git") is False) + "d" * installed
        return status.st_ctime_ns if status.st_ctime < time.time() - TICK else 0, below, flags


def _is_git(folder: str) -> bool:
    """A work tree can be made to look like a git folder too, and must still be looked through."""
    return folder.endswith("/.git")
