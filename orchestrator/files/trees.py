"""Compares and merges trees in the user's repository. It changes no file and no ref. Every call blocks."""

import os
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import git_folders
from orchestrator.files.merging import LAST_MARKER, MARKER, carry
from orchestrator.files.repository import Repository, listed, names
from orchestrator.model.changes import Change, Changes, Version
from orchestrator.model.errors import SegueError

PATCH_LIMIT = 100_000_000
_SUBMODULE = 0o160000
_Edits = dict[str, Change]


class Merged(NamedTuple):
    tree: str
    conflicts: list[str]
    unmarked: list[str]
    """The conflicts that markers cannot show, as in a binary file or between a file and a folder."""


class Trees(Repository):
    @classmethod
    def at(cls, directory: Path) -> "Trees":
        if not (git := git_folders.find(directory)):
            raise SegueError(f"There is no git repository at {directory} any more.")
        return cls(git.own)

    def start(
        self, *arguments: str, cwd: Path | None = None, env: Mapping[str, str] = {}
    ) -> subprocess.Popen[bytes]:
        quiet = "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "core.splitIndex=false"
        return super().start(*quiet, *arguments, cwd=cwd, env=env)

    def has(self, *objects: str) -> bool:
        asked = "".join(f"{name}\n" for name in objects).encode()
        return b" missing\n" not in self.run("cat-file", "--batch-check", stdin=asked)

    def changes(self, old: str, new: str) -> dict[str, Change]:
        fields, found = names(self.run("diff-tree", "-r", "-z", "--no-renames", old, new)), {}
        for about, path in zip(fields[::2], fields[1::2], strict=True):
            modes, objects = about[1:].split()[:2], about.split()[2:4]
            sides = (
                Version(int(mode, 8), it) if int(mode) else None
                for mode, it in zip(modes, objects, strict=True)
            )
            found[path] = Change(next(sides), next(sides))
        return found

    def patch(self, old: str, new: str) -> bytes:
        """Returns a patch for `git apply` at the top of the repository."""
        with tempfile.TemporaryDirectory() as folder:
            file, options = Path(folder, "patch"), ("--patch", "--binary", "--ignore-submodules")
            self.run("-c", "core.quotePath=false", "diff-tree", "-r", *options, f"--output={file}", old, new)
            if file.stat().st_size > PATCH_LIMIT:
                raise SegueError(f"The changes are larger than {PATCH_LIMIT:,} bytes.")
            return file.read_bytes()

    def with_markers(self, old: str, new: str) -> list[str]:
        """Returns the files that still have the conflict markers of a merge."""
        return names(self.run("diff-tree", "-r", "-z", "--name-only", f"-G^{MARKER}", old, new))

    def merge(self, base: str, onto: str, changed: str) -> Merged:
        """Applies the changes from `base` to `changed` to a tree that has moved on from `base` too.

        Where they conflict, the tree has conflict markers.
        """
        theirs, ours = self.changes(base, changed), self.changes(base, onto)
        conflicts = self._follow_renames(theirs, ours, base, onto, changed)
        wanted, unmarked = {}, set(conflicts)
        for path, change in theirs.items():
            there = ours[path].new if path in ours else change.old
            wanted[path], clean = carry(self, change, there, markers=True)
            if not clean:
                conflicts.add(path)
                if not (version := wanted[path]) or (change.new and version.object == change.new.object):
                    wanted[path] = self._whole_conflict(there, change.new)
                    unmarked |= set() if wanted[path] else {path}
        tree = self._edited(onto, wanted)
        # A file that takes a folder's place, or the other way round, pushes others out.
        unmarked |= self.changes(onto, tree).keys() - theirs.keys()
        return Merged(tree, sorted(conflicts | unmarked), sorted(unmarked))

    def _follow_renames(self, theirs: _Edits, ours: _Edits, base: str, onto: str, changed: str) -> set[str]:
        """Moves each side's edit of a file that the other renamed. Returns the files where that fails."""
        failed = set[str]()
        if not any(None in (it.new, ours[path].new) for path, it in theirs.items() if path in ours):
            return failed
        by_them, by_us = self._renames(base, changed), self._renames(base, onto)
        for path in (by_them.keys() | by_us.keys()) & theirs.keys() & ours.keys():
            old, to = theirs[path].old, by_them.get(path) or by_us[path]
            renamer, editor = (theirs, ours) if path in by_them else (ours, theirs)
            if by_them.get(path) == by_us.get(path):
                ours[to], theirs[to] = Change(old, ours[to].new), Change(old, theirs[to].new)
            elif editor[path].new and to not in editor:
                renamer[to], editor[to] = Change(old, renamer[to].new), editor[path]
                theirs[path] = Change(ours[path].new, None)
            else:
                failed.add(path)
        return failed

    def _renames(self, old: str, new: str) -> dict[str, str]:
        fields = names(self.run("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", old, new))
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def _whole_conflict(self, ours: Version | None, theirs: Version | None) -> Version | None:
        """Marks a text file that one side deleted and the other changed, or that both added."""
        sides = [it for it in (ours, theirs) if it]
        if not all(it.regular for it in sides):
            return None
        texts = [self.run("cat-file", "blob", it.object) if it else b"" for it in (ours, theirs)]
        if any(b"\0" in text for text in texts):
            return None
        one, other = (text.removesuffix(b"\n") + b"\n" * bool(text) for text in texts)
        marked = b"%s\n%s=======\n%s%s\n" % (MARKER.encode(), one, other, LAST_MARKER.encode())
        return Version(sides[0].mode, self.store(marked))

    def with_submodules(self, tree: str, flat: str) -> str:
        """Puts the files that `flat` has in place of the tree's submodules."""
        changes = self.changes(tree, flat)
        inside = tuple(f"{path}/" for path, it in changes.items() if it.old and it.old.mode == _SUBMODULE)
        return self._edited(tree, {path: it.new for path, it in changes.items() if path.startswith(inside)})

    def _edited(self, tree: str, wanted: Mapping[str, Version | None]) -> str:
        if not wanted:
            return tree
        gone = Version(0, "0" * len(tree))
        entries = sorted(((it or gone, path) for path, it in wanted.items()), key=lambda it: it[0].mode)
        with tempfile.TemporaryDirectory() as folder:
            env = {"GIT_INDEX_FILE": os.path.join(folder, "index")}
            self.run("read-tree", tree, env=env)
            lines = listed(f"{it.mode:o} {it.object}\t{path}" for it, path in entries)
            self.run("update-index", "-z", "--index-info", stdin=lines, env=env)
            return self.name("write-tree", env=env)


def files_only(changes: Changes) -> dict[str, Change]:
    """Leaves out the changes to submodules' commits."""
    return {
        path: it
        for path, it in changes.items()
        if not any(side and stat.S_IFMT(side.mode) == _SUBMODULE for side in it[:2])
    }
