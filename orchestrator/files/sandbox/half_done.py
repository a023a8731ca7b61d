"""Finds a switch, merge or stash that git did only in part, since some of its files are read-only.

Git often exits 0 then, and a command may discard its errors, so this goes by the repository's state.
"""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.disk import head
from orchestrator.files.git_config import GitConfig
from orchestrator.files.git_folders import GitFolders, Refs, ref_value
from orchestrator.model.text import visible
from orchestrator.session.rewinding import PATHS_NAMED, named

OPENING = "Git's work is half done."
_STATUS = "status --porcelain -z --no-renames --ignore-submodules --untracked-files=all"


class Position(NamedTuple):
    """A repository's HEAD and stash."""

    git: GitFolders
    branch: str
    """Empty if HEAD is detached."""
    commit: str
    stashes: int

    @classmethod
    def of(cls, git: GitFolders) -> "Position":
        value, stashes = ref_value(head(git.own / "HEAD")), head(git.common / "logs/refs/stash").count(b"\n")
        if not value.startswith("ref: refs/heads/"):
            return cls(git, "", value, stashes)
        tip = Refs(lambda name: head(git.common / name, -1) or None).value("", value.removeprefix("ref: "))
        return cls(git, value.removeprefix("ref: refs/heads/"), tip.object if tip else "", stashes)


def explain(config: GitConfig, was: Position, read_only: Callable[[Path], bool]) -> Iterator[str]:
    """Yields notices with the commands that make the repository consistent again."""
    git, now = was.git, Position.of(was.git)
    run = shlex.join(["git", "-C", str(git.top)])

    def listed(*arguments: str) -> list[str]:
        options = ("-C", str(git.top), "-c", "core.fsmonitor=false", "--no-optional-locks")
        return (config.ask(git.own, *options, *arguments) or "").split("\0")[:-1]

    def stuck(paths: list[str]) -> list[str]:
        held = {path for path in paths if read_only(git.top / path)}
        return sorted(held and held & {it[3:] for it in listed(*_STATUS.split()) if it[1] != " "})

    def changed(old: str, new: str) -> list[str]:
        return listed("diff-tree", "-r", "-z", "--name-only", old, new)

    moved = was.commit != now.commit and was.commit.isalnum() and now.commit.isalnum()
    if moved and (files := stuck(changed(was.commit, now.commit))):
        # Git leaves a file alone if the index already has the version that it wants.
        stage, old = f"{run} add -Af -- {_pathspecs(files)}", was.branch or was.commit[:12]
        back = (
            f"reset -q --keep {was.commit[:12]}"
            if was.branch == now.branch
            else f"checkout {shlex.quote(old)}"
        )
        yield visible(
            f"{OPENING} HEAD moved from {old} to {now.commit[:12]}, but these files are read-only and "
            f"did not follow, so they show as changed: {named(files)}. Do not commit them. "
            f"To go back, run `{stage} && {run} {back}`. To finish, the user or a command with "
            f"outside_sandbox can overwrite them: `{stage} && {run} restore -SW -- {_pathspecs(files)}`."
        )
    if now.stashes <= was.stashes:
        return
    untracked = listed("ls-tree", "-r", "-z", "--name-only", "refs/stash^3")
    if files := stuck(untracked):  # Git stops before it resets the tracked files.
        back = f"{run} restore --overlay -s stash^3 -- . {_pathspecs(files, 'exclude,')} && " * (
            files != sorted(untracked)
        )
        back += f"{run} stash drop"
    elif files := stuck(changed("refs/stash^", "refs/stash")):
        back = f"{run} reset -q && {run} add -A -- {_pathspecs(files)} && {run} stash pop && {run} reset -q"
    else:
        return
    yield visible(
        f"{OPENING} The stash was saved and may have taken other changes away, but these files are read-only "
        f"and keep theirs: {named(files)}. To get everything back, run `{back}`. "
        "Then stash only the paths that you need, or ask with outside_sandbox."
    )


def _pathspecs(files: list[str], magic: str = "") -> str:
    if len(files) > PATHS_NAMED:
        return f"':({magic}literal)EACH_OF_THOSE_FILES'"
    special = (magic or it[0] == ":" or not set(it).isdisjoint("*?[\\") for it in files)
    return shlex.join(f":({magic}literal){it}" if odd else it for it, odd in zip(files, special, strict=True))
