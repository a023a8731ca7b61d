"""Where the user's repository keeps its history, and reading that without running anything it names."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.model.changes import REF, Version
from orchestrator.system.git_root import git_root

_POINTER_BYTES = 4096


class GitFolders(NamedTuple):
    """Paths have their links resolved."""

    top: Path
    own: Path
    """Holds HEAD and the index."""
    common: Path
    """Holds objects, branches and settings. In a linked worktree it is not `own`."""

    @property
    def of_others(self) -> list[Path]:
        """What a linked worktree shares a folder with, and has no business in."""
        if self.own == self.common:
            return []
        siblings = [each for each in self.own.parent.iterdir() if each != self.own]
        return [*siblings, *(self.common / name for name in ("HEAD", "index", "modules", "logs/HEAD"))]

    def elsewhere(self, directory: Path) -> list[Path]:
        """The git folders of the other worktrees, but for those that are checked out inside `directory`."""
        linked = [each for each in self.common.glob("worktrees/*") if each != self.own]
        outside = [it for it in linked if not (pointer(it / "gitdir") or Path("/")).is_relative_to(directory)]
        return outside + [self.common] * (self.own != self.common)


def pointer(file: Path) -> Path | None:
    """Where a `.git`, `commondir` or `gitdir` file leads."""
    if not file.is_file():
        return None
    with suppress(OSError, ValueError), file.open("rb") as opened:
        text = os.fsdecode(opened.read(_POINTER_BYTES)).removeprefix("gitdir:").strip()
        return Path(os.path.realpath(file.parent / text))
    return None


def find(directory: Path) -> GitFolders | None:
    """The repository that `directory` is in.

    A `.git` file may lead anywhere, and so may come with a download. It counts only if that place leads back.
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
    """Loose or packed. `content` reads a file by its path, and gives None if there is none."""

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
    """`name` is a path inside a git folder."""
    return name == "HEAD" or (name.startswith("refs/") and not name.endswith(("/", ".lock")))


def is_history(name: str) -> bool:
    """Whether a rewind may put it back but never takes it away: it only grows, or tells of other machines."""
    growing = name.startswith(("objects/", "logs/", "lfs/", "rr-cache/", "refs/remotes/"))
    return (growing and name != "logs/refs/stash") or (name.startswith("refs/") and name.endswith("/"))


def common_of(repository: str) -> str:
    """From a git folder's path, that of the one with its branches."""
    above, found, name = repository.rpartition("/worktrees/")
    return f"{above}/" if found and name.count("/") == 1 else repository
