"""Locates the user's git folders and reads their refs, without running git."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.model.changes import REF, Version
from orchestrator.system.git_root import git_root

_POINTER_BYTES = 4096


class GitFolders(NamedTuple):
    """The locations of one repository, with links resolved."""

    top: Path
    own: Path
    """Holds HEAD and the index."""
    common: Path
    """Holds objects, branches and settings. In a linked worktree it is not `own`."""

    @property
    def of_others(self) -> list[Path]:
        """The paths in the shared git folder that belong to other worktrees."""
        if self.own == self.common:
            return []
        siblings = [each for each in self.own.parent.iterdir() if each != self.own]
        return [*siblings, *(self.common / name for name in ("HEAD", "index", "modules", "logs/HEAD"))]

    def elsewhere(self, directory: Path) -> list[Path]:
        """Returns the git folders of the worktrees that are checked out outside `directory`."""
        linked = [each for each in self.common.glob("worktrees/*") if each != self.own]
        outside = [it for it in linked if not (pointer(it / "gitdir") or Path("/")).is_relative_to(directory)]
        return outside + [self.common] * (self.own != self.common)


def pointer(file: Path) -> Path | None:
    """Returns the path that a `.git`, `commondir` or `gitdir` file points to."""
    if not file.is_file():
        return None
    with suppress(OSError, ValueError), file.open("rb") as opened:
        text = os.fsdecode(opened.read(_POINTER_BYTES)).removeprefix("gitdir:").strip()
        return Path(os.path.realpath(file.parent / text))
    return None


def find(directory: Path) -> GitFolders | None:
    """Returns the repository that `directory` is in.

    A downloaded `.git` file could point anywhere, so it counts only if its target points back.
    """
    top = git_root(directory)
    if top is None:
        return None
    own = pointer(top / ".git") or Path(os.path.realpath(top / ".git"))
    common = pointer(own / "commondir") or own
    if common != own:
        believed = pointer(own / "gitdir") == top / ".git" and own.parent == common / "worktrees"
    else:
        believed = own.is_relative_to(top) or any(own.is_relative_to(each / ".git") for each in top.parents)
    return GitFolders(top, own, common) if believed and (own / "HEAD").is_file() else None


def packed_refs(content: bytes) -> dict[str, str]:
    lines = (os.fsdecode(line).partition(" ") for line in content.splitlines())
    return {name: value for value, _, name in lines if name.startswith("refs/") and "/../" not in name}


def ref_value(content: bytes) -> str:
    return os.fsdecode(content[:_POINTER_BYTES]).strip()


class Refs:
    """Reads loose and packed refs. `content` returns a file's bytes, or None if there is no such file."""

    def __init__(self, content: Callable[[str], bytes | None]) -> None:
        self._content, self._packed = content, dict[str, dict[str, str]]()

    def packed(self, inside: str) -> dict[str, str]:
        if inside not in self._packed:
            self._packed[inside] = packed_refs(self._content(f"{inside}packed-refs") or b"")
        return self._packed[inside]

    def value(self, inside: str, name: str) -> Version | None:
        loose = self._content(inside + name)
        value = self.packed(inside).get(name) if loose is None else ref_value(loose)
        return None if value is None else Version(REF, value)


def is_ref(name: str) -> bool:
    """Whether a path inside a git folder is a ref."""
    return name == "HEAD" or (name.startswith("refs/") and not name.endswith(("/", ".lock")))


def is_history(name: str) -> bool:
    """Whether a path holds objects, reflogs or remote refs, which a rewind restores but never removes."""
    growing = name.startswith(("objects/", "logs/", "lfs/", "rr-cache/", "refs/remotes/"))
    return (growing and name != "logs/refs/stash") or (name.startswith("refs/") and name.endswith("/"))


def common_of(repository: str) -> str:
    """Returns the git folder that holds the branches of this one, which may be a worktree's."""
    above, found, name = repository.rpartition("/worktrees/")
    return f"{above}/" if found and name.count("/") == 1 else repository
