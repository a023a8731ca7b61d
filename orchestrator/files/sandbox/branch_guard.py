"""Sets a branch aside when a sandboxed command commits a new version of a git hook to it.

Mounts protect the hooks in the working files. A commit can be made elsewhere, as in a temporary worktree,
and the user's checkout or merge of it would install its hooks and run them.
"""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.files.disk import head
from orchestrator.files.git_config import DISABLED, FileVersion, GitConfig
from orchestrator.files.git_folders import GitFolders, ref_value
from orchestrator.model.text import visible
from orchestrator.session.rewinding import named


class Branches(NamedTuple):
    """A repository's refs before a command."""

    git: GitFolders
    paths: list[str]
    """What git obeys in the work tree."""
    refs: dict[str, str]
    worktrees: list[Path]

    @classmethod
    def of(cls, config: GitConfig, git: GitFolders) -> "Branches | None":
        paths = config.tracked(git)
        refs = _refs(config, git) if paths else {}
        return cls(git, paths, refs, _worktrees(git)) if refs else None


def sweep(config: GitConfig, before: Branches) -> Iterator[str]:
    """Yields a notice for each ref that now has a version of a hook that was neither there nor fetched."""
    git, refs = before.git, _refs(config, before.git)
    fetched = [
        line.partition(b"\t")[0].decode(errors="replace")
        for line in head(git.own / "FETCH_HEAD").splitlines()
    ]
    known = [
        *filter(str.isalnum, fetched),
        *(it for ref, it in refs.items() if ref.startswith("refs/remotes/")),
    ]
    known += (it for ref, it in before.refs.items() if not ref.endswith(DISABLED))
    for ref, commit in refs.items():
        if commit == before.refs.get(ref) or commit in known or ref.endswith(DISABLED) or _fetched(git, ref):
            continue
        new = config.versions(git.own, before.paths, [commit, *(f"^{it}" for it in known)])
        new = {it for it in new if not _is_checked_out(config, git, it)}
        if new := new and new - config.versions(git.own, before.paths, known):
            name, files = ref.split("/", 2)[-1], named(sorted({it.path for it in new}))
            notice = f"{name} has commits that change what the user's git runs outside the sandbox: {files}."
            if aside := _set_aside(config, before, ref, refs):
                restore = shlex.join(["git", "branch", "-f", "--", name, aside])
                notice += f" They are now on {aside} instead. The user can read them, and then run: {restore}"
            else:
                notice += " Tell the user to read them before checking them out or merging them."
            yield visible(notice)


def _set_aside(config: GitConfig, before: Branches, ref: str, refs: dict[str, str]) -> str | None:
    """Moves the commits to a new branch and returns its name, unless the user has this one checked out."""
    git, aside, old = before.git, ref + DISABLED, before.refs.get(ref)
    using = [it for it in _worktrees(git) if ref_value(head(it / "HEAD")) == f"ref: {ref}"]
    if not ref.startswith("refs/heads/") or any(it in before.worktrees for it in using):
        return None
    while aside in refs:
        aside += DISABLED
    back = f"update {ref} {old}" if old else f"delete {ref}"
    steps = f"create {aside} {refs[ref]}\n{back} {refs[ref]}\n"
    if config.ask(git.own, "update-ref", "--no-deref", "--stdin", stdin=steps) is None:
        return None
    for worktree in using:
        config.ask(worktree, "symbolic-ref", "HEAD", aside)
    return aside.removeprefix("refs/heads/")


def _refs(config: GitConfig, git: GitFolders) -> dict[str, str]:
    kinds = ("refs/heads", "refs/tags", "refs/remotes", "refs/stash")
    lines = config.ask(git.own, "for-each-ref", "--format=%(refname)%00%(objectname)", *kinds) or ""
    return {ref: commit for ref, _, commit in (line.partition("\0") for line in lines.split("\n") if line)}


def _worktrees(git: GitFolders) -> list[Path]:
    return [git.common, *(it for it in git.common.glob("worktrees/*") if it == it.resolve())]


def _fetched(git: GitFolders, ref: str) -> bool:
    """Whether a fetch wrote this ref directly. FETCH_HEAD has only the last fetch."""
    return head(git.common / "logs" / ref).rpartition(b"\t")[2].startswith(b"fetch")


def _is_checked_out(config: GitConfig, git: GitFolders, version: FileVersion) -> bool:
    """Whether the working file is this version, as when the user's own edit of a hook is committed."""
    file = git.top / version.path
    content = os.fsencode(os.readlink(file)) if file.is_symlink() else head(file)
    stored = os.fsencode(config.ask(git.own, "cat-file", "blob", version.object) or "")
    same = content.replace(b"\r\n", b"\n") == stored.replace(b"\r\n", b"\n")
    return same and (version.mode != "100755" or os.access(file, os.X_OK))
