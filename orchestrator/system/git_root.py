"""Finds the git repository that a directory is in."""

import os
from pathlib import Path


def git_root(directory: Path) -> Path | None:
    """Returns the nearest folder, at or above `directory`, that has a `.git`."""
    return next((each for each in (directory, *directory.parents) if os.path.exists(each / ".git")), None)


def folders_from_git_root(directory: Path) -> list[Path]:
    """Returns the folders from the repository's root down to `directory`, or only `directory` outside one."""
    root = git_root(directory) or directory
    return [each for each in (*reversed(directory.parents), directory) if each.is_relative_to(root)]
