"""Plans how a worktree's work gets into the directory that it came from, or onto a branch."""

import asyncio
import os
import re
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import packs, planning, restoring, worktree
from orchestrator.files.disk import Disk
from orchestrator.files.repository import Owner, Repository
from orchestrator.files.trees import Merged, Trees, files_only
from orchestrator.model.changes import Change, Changes, Version
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.work import Work
from orchestrator.session.rewinding import named

_Versions = dict[str, Version | None]


class Planned(NamedTuple):
    changes: Changes
    """For `restoring.apply`, at the top of the repository."""
    conflicts: list[str]


class InTheWay(SegueError):
    """A conflict that the work's agent cannot resolve."""

    def __init__(self, paths: list[str], unseen: bool = False) -> None:
        what = (
            "what git does not see, such as an ignored file, or an edit that a filter or skip-worktree hides"
            if unseen
            else "what is there now, and conflict markers cannot show that"
        )
        super().__init__(
            f"In {named(paths)}, it conflicts with {what}. Move yours aside, or have it changed."
        )


class Destination:
    """The working tree of a repository, with its uncommitted edits, or else one of its branches."""

    def __init__(self, top: Path, env: Mapping[str, str], branch: str = "") -> None:
        self.top, self.trees, self._env, self.branch = top, Trees.at(top), env, branch
        self._ref = f"refs/heads/{branch}"

    @classmethod
    async def of(cls, directory: Path, env: Mapping[str, str], branch: str = "") -> "Destination":
        if not directory.is_dir():
            raise BadInput(f"The work came from {directory}, which is not there any more.")
        found = cls(await worktree.top_of(directory, env), env, branch)
        if branch:
            await found._require_free_branch()
        return found

    async def _git(self, *arguments: str, index: Path | None = None) -> str:
        return await worktree.git(self.top, self._env, *arguments, index=index)

    async def _require_free_branch(self) -> None:
        try:
            valid = await self._git("check-ref-format", "--branch", self.branch)
        except SegueError:
            valid = ""
        if valid != self.branch:
            raise BadInput(f"`{self.branch}` cannot be the name of a branch.")
        if f"branch {self._ref}" in (await self._git("worktree", "list", "--porcelain")).splitlines():
            raise BadInput(f"The branch {self.branch} is checked out.", "Name another, or land without one.")

    async def tip(self) -> str:
        """Returns the branch's commit, or an empty string if there is no such branch yet."""
        return await worktree.commit_named(self.top, self._env, self._ref) if self.branch else ""

    async def parent(self) -> str:
        """Returns the commit that work goes on top of. A new branch begins at HEAD."""
        return await self.tip() or await worktree.commit_named(self.top, self._env, "HEAD")

    async def tree(self) -> str:
        if not self.branch:
            return await worktree.snapshot(self.top, self._env, flat=True)
        if not (parent := await self.parent()):
            raise BadInput("The repository has no commit for a branch to begin at.")
        return await self._git("rev-parse", f"{parent}^{{tree}}")

    async def merge(self, work: Work, onto: str) -> Merged:
        if not self.trees.has(work.base, work.tree):
            raise SegueError("Its worktree was removed, and git has since pruned its files.")
        merged = await asyncio.to_thread(self.trees.merge, work.base, onto, work.tree)
        if merged.unmarked:
            raise InTheWay(merged.unmarked)
        return merged

    async def has_commit(self, commit: str) -> bool:
        """Whether the branch has it."""
        tip = await self.tip()
        return (
            bool(tip) and self.trees.has(commit) and not await self._git("rev-list", "-1", commit, f"^{tip}")
        )

    async def commit(self, tree: str, message: str) -> str:
        """Makes a commit in the user's name, or else in Segue's. It moves no branch."""
        arguments = "commit-tree", tree, "-p", await self.parent(), "-m", message
        with suppress(SegueError):
            return await self._git("-c", "user.useConfigOnly=true", *arguments)
        return await worktree.git(self.top, {**self._env, **worktree.IDENTITY}, *arguments)

    async def move_branch(self, old: str, new: str) -> None:
        """An empty string stands for no branch. Doing it again is harmless."""
        if (tip := await self.tip()) not in (old, new):
            raise SegueError(f"The branch {self.branch} has moved since. Use `git revert` there.")
        if tip != new:
            await self._git("update-ref", *([self._ref, new] if new else ["-d", self._ref]), old)

    async def plan(self, work: Work, store: Repository, owner: Owner, markers: bool = False) -> Planned:
        """Plans the changes to the working tree. With `markers`, conflicts in text do not stop it."""
        merged = await self.merge(work, onto := await self.tree())
        if merged.conflicts and not markers:
            return Planned({}, merged.conflicts)
        changes = files_only(await asyncio.to_thread(self.trees.changes, onto, merged.tree))
        found = await asyncio.to_thread(_versions, store, self.top, [*changes])
        old = await self._checked_out({path: it.old for path, it in changes.items()}, store)
        new = await self._checked_out({path: it.new for path, it in changes.items()}, store)
        # A rewind of this step is the landing. It merges whatever else the files hold by then.
        step = await asyncio.to_thread(_step, store, found, old, new)
        step |= _folders(self.top, step)
        plan = await asyncio.to_thread(planning.plan, store, self.top, owner, [step])
        if in_the_way := sorted({*plan.collisions, *plan.missed}):
            raise InTheWay(in_the_way, unseen=True)
        return Planned(plan.changes, merged.conflicts)

    async def _checked_out(self, versions: _Versions, store: Repository) -> _Versions:
        """Returns the versions as git would write them, with the user's line ends and filters."""
        entries = [(path, it.mode, it.object) for path, it in versions.items() if it]
        tree = await asyncio.to_thread(self.trees.tree, entries)
        with tempfile.TemporaryDirectory() as folder:
            index, files = Path(folder, "index"), Path(folder, "files")
            await self._git("-c", "core.sparseCheckout=false", "read-tree", tree, index=index)
            await self._git("checkout-index", "--all", f"--prefix={files}/", index=index)
            written = await asyncio.to_thread(_versions, store, files, [path for path, *_ in entries])
        if large := [path for path, it in written.items() if it and it.omitted]:
            raise SegueError(f"{large[0]} is too large to land in the working tree. Land it on a branch.")
        return dict.fromkeys(versions) | written


def _step(store: Repository, found: _Versions, old: _Versions, new: _Versions) -> dict[str, Change]:
    """Gives both sides the permissions and the line ends of the user's file, where git ignores those."""
    step = {}
    with store.locked(), store.reading() as read:
        for path, own in found.items():
            sides = [_with_permissions(it[path], own) for it in (new, old)]
            if own and own.regular and (was := sides[1]) and was.regular and was.object != own.object:
                crlf = b"\r\n" in read(own.object)
                for at, side in enumerate(sides) if crlf != (b"\r\n" in read(was.object)) else ():
                    if side and side.regular and b"\0" not in (text := read(side.object)):
                        text = re.sub(rb"\r?\n", b"\r\n" if crlf else b"\n", text)
                        sides[at] = side._replace(object=store.store(text))
            step[path] = Change(sides[0], sides[1])
    return step


def _versions(store: Repository, directory: Path, paths: list[str]) -> _Versions:
    disk = Disk(directory)
    with store.locked(), packs.writing(store) as objects:
        return {path: disk.version(objects, path) for path in paths}


def _with_permissions(new: Version | None, old: Version | None) -> Version | None:
    """Git knows only whether a file is executable, so a private file stays private."""
    if not (new and old and new.regular and old.regular):
        return new
    if (new.mode ^ old.mode) & stat.S_IXUSR == 0:
        return new._replace(mode=old.mode)
    return new._replace(mode=old.mode & ~0o111 | ((old.mode & 0o444) >> 2 if new.mode & stat.S_IXUSR else 0))


def _folders(top: Path, step: Changes) -> dict[str, Change]:
    """Lists the folders that the step's files need or may leave empty, so that an undo has them too."""
    disk, found = Disk(top), {}
    needed = {str(it) for path, change in step.items() if change.old for it in Path(path).parents[:-1]}
    for folder in {str(it) for path in step for it in Path(path).parents[:-1]}:
        if not disk.is_folder(folder):
            if folder in needed:
                found[f"{folder}/"] = Change(Version(os.stat(top).st_mode), None)
        elif folder not in needed and all(it in step or it[-1] == "/" for it in disk.below(folder)):
            found[f"{folder}/"] = Change(None, Version(os.stat(top / folder).st_mode))
    return found


async def write_whole(store: Repository, top: Path, changes: Changes) -> None:
    """Applies a plan. If some file cannot be written, the others go back."""
    if left := await asyncio.to_thread(restoring.apply, store, top, changes):
        back = {path: Change(it.new, it.old) for path, it in changes.items() if path not in left}
        await asyncio.to_thread(restoring.apply, store, top, back)
        raise SegueError(f"These could not be written, or changed meanwhile: {named(left)}.")
