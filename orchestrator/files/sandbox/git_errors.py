"""Tells the model what state git is in after it met a read-only file, since git often goes on and exits 0."""

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.files import git_folders
from orchestrator.files.git_config import GitConfig
from orchestrator.session.rewinding import named

_SETTINGS = re.compile(r"could not (?:write|lock) config file (.+): ")
_FILES = re.compile(r"(?:unable to (?:unlink(?: old)?|create file)|cannot create directory at) '?(.+?)'?: ")
_TRACKING = re.compile(r"(?m)^branch '(.+)' set up to track '(.+)'")
EXPLAINED = re.compile(f"{_SETTINGS.pattern}|{_FILES.pattern}")


def explain(config: GitConfig, cwd: Path, errors: str, output: str, told: bool) -> Iterator[str]:
    """Yields notices. `errors` are the lines of `output` that speak of a read-only file.

    `told` means that another notice already names the files that git could not change.
    """
    if not told and (files := [*dict.fromkeys(_FILES.findall(errors))]):
        yield (
            f"Git could not change these read-only files, and may have done the rest: {named(files)}. "
            "The paths start at the top of the repository. "
            "They are outside the working directory, too large for a checkpoint, or run by the user's git. "
            "If git failed, HEAD has not moved, and `git status` shows what it had already written as "
            "changed or untracked. Take back only those, with `git restore FILE` or `rm`. "
            "If the change is needed, then ask with outside_sandbox."
        )
    if not _SETTINGS.search(errors):
        return
    done = [name for name, upstream in _TRACKING.findall(output) if _track(config, cwd, name, upstream)]
    if done:
        yield f"Despite git's error about its settings, the upstream of {named(done)} is now set."
    if moved := re.search("Deleted branch|[Bb]ranch is renamed", output):
        yield "The branch was deleted or renamed. Git's error only means that its old settings remain."
    if "could not set 'core.worktree'" in output:
        yield (
            "`git submodule update` always rewrites settings, which are read-only. For a submodule that is "
            "already there, run `git -C PATH checkout $(git rev-parse :PATH)`. "
            "Otherwise ask with outside_sandbox."
        )
    elif not (done or moved):
        yield (
            "Git's settings are read-only, since the user's git obeys them, so no setting was changed, "
            "whatever git printed. `git -c KEY=VALUE` sets one for a command. "
            "If it must last, ask with outside_sandbox."
        )


def _track(config: GitConfig, cwd: Path, branch: str, upstream: str) -> bool:
    """Gives a branch its first upstream. That can only name a remote which the user has set up."""
    git = git_folders.find(cwd)
    if not git or any(it.key == f"branch.{branch}.merge" for it in config.local(git.common)):
        return False
    return config.ask(git.own, "branch", f"--set-upstream-to={upstream}", "--", branch) is not None
