"""Gives a trial's copy a git repository of its own, with the branches and the index that a checkpoint had.

It reads the project's objects where they are, and has none of its settings, hooks or remotes.
"""

import os
import subprocess
from pathlib import Path

from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import GIT_SECONDS, listed, names
from orchestrator.files.worktree import IDENTITY
from orchestrator.model.changes import is_under
from orchestrator.model.errors import SegueError
from orchestrator.model.trial import Trial

_COMMON = ("refs/", "objects/", "logs/refs/stash", "packed-refs", "shallow", "info/exclude", "sharedindex.")
_ENV = {
    **IDENTITY,
    **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@1000000000 +0000"),
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}
"""A new history's commit is the same each time, so that the trial's own commits still lead to it."""


def begin(trial: Trial, top: Path, checkpoint: Checkpoint) -> None:
    inner, git = trial.files.inner, top / ".git"
    _git(top, "init", "-q", "-b", "main", "--template=")
    has_history = trial.history and _restore(git, checkpoint)
    (git / "info").mkdir(exist_ok=True)
    with (git / "info" / "exclude").open("ab") as excluded:  # What is beside the folder is only links.
        for level in [Path(inner), *Path(inner).parents][:-1]:
            excluded.write(os.fsencode(f"\n/{level.parent / '*'}\n!/{level}\n"))
    if not has_history:
        _git(top, "add", "-A", "--ignore-errors")
        _git(top, "commit", "-q", "--allow-empty", "-m", "Start")
        return
    (git / "objects" / "info").mkdir(exist_ok=True)
    (git / "objects" / "info" / "alternates").write_bytes(os.fsencode(trial.files.objects) + b"\n")
    if inner:
        beside = (it for it in names(_git(top, "ls-files", "-z")) if not is_under(it, inner))
        _git(top, "update-index", "-z", "--skip-worktree", "--stdin", given=listed(beside))


def _restore(git: Path, checkpoint: Checkpoint) -> bool:
    notes = checkpoint.notes
    common = next(iter(notes.outside), ".git")
    if notes.outside:
        entries = dict(checkpoint.walk(checkpoint.roots.get(common)))
    else:
        entries = {path[5:]: it for path, it in checkpoint.everything().items() if path.startswith(".git/")}
    own = notes.own_git.removeprefix(f"{common}/")
    # Packs are read in the project, where git may have replaced them since.
    wanted = {
        it: it
        for it in entries
        if it.startswith(_COMMON) and not it.startswith(("objects/pack", "objects/info"))
    }
    wanted |= {own + name: name for name in ("HEAD", "index") if own + name in entries}
    if "HEAD" not in wanted.values():
        return False
    for path, name in wanted.items():
        if (entry := entries[path]).object and not entry.folder:
            (git / name).parent.mkdir(parents=True, exist_ok=True)
            (git / name).write_bytes(checkpoint.read(entry.object))
    return True


def _git(top: Path, *arguments: str, given: bytes = b"") -> bytes:
    argv = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]
    env = {"PATH": os.environ.get("PATH", os.defpath), **_ENV}
    try:
        return subprocess.run(
            argv, cwd=top, env=env, input=given, capture_output=True, timeout=GIT_SECONDS
        ).stdout
    except subprocess.TimeoutExpired:
        raise SegueError(f"git did not end within {GIT_SECONDS} s.") from None
