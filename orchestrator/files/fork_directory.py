"""Gives a forked session its own copy of the working directory, as a checkpoint recorded it."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files import restoring, worktree
from orchestrator.files.checkpoints import take
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import is_under
from orchestrator.model.errors import BadInput
from orchestrator.system.git_root import git_root


def copy_as_it_was(
    repository: Repository,
    directory: Path,
    commit: str | None,
    session: str,
    target: Path,
    env: Mapping[str, str],
) -> Path:
    """Makes a git worktree if `directory` is in a repository, or else a plain folder. No commit means now."""
    commit = commit or take(repository, directory, Owner(session), env=env).commit
    with repository.reading() as read:
        checkpoint = Checkpoint(repository, read, commit)
        files = checkpoint.everything()
    if checkpoint.notes.partial:
        raise BadInput(f"{checkpoint.notes.partial}.")
    repository.require(entry.object for entry in files.values() if entry.version.stored)
    omitted = [path for path, entry in files.items() if entry.version.omitted == "large"]

    def fill(inside: Path) -> None:
        # A file that was too large to record stays as it is today.
        for entry in sorted(inside.rglob("*"), reverse=True):
            if not any(is_under(str(entry.relative_to(inside)), each) for each in (".git", *omitted)):
                with suppress(OSError):
                    (os.rmdir if entry.is_dir() and not entry.is_symlink() else os.unlink)(entry)
        restoring.lay_out(repository, commit, inside)

    if git_root(directory):
        return asyncio.run(worktree.create(directory, target, env, fill))
    target.mkdir(parents=True, exist_ok=True)
    fill(target)
    return target
