"""Compares two checkpoints, and lists the files and git refs that changed between them."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from orchestrator.files import databases, ignoring, omissions, packs, ref_changes
from orchestrator.files.databases import base_of
from orchestrator.files.disk import Disk
from orchestrator.files.listings import Checkpoint, FileEntry
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import Change, is_under

CLOCK_LAG = 0.02
"""Seconds by which a file's time may be behind the clock."""


def compare(
    repository: Repository,
    directory: Path,
    owner: Owner,
    commits: tuple[str, str],
    began: float,
    sealed: bool = False,
    env: Mapping[str, str] = os.environ,
) -> dict[str, Change]:
    """Returns the changes between two checkpoints.

    `began` is the step's start. A `sealed` step ran in the sandbox, so it moved nothing in from outside.
    """
    if commits[0] == commits[1]:
        return {}
    with repository.locked(), repository.reading() as read:
        old, new = (Checkpoint(repository, read, commit) for commit in commits)
        found = _Comparison(old, new, directory)
        found.look(repository, owner)
        ref_changes.rewrite(found.changes, old, new, found.lasting)
        ref_changes.leave_other_worktrees(found.changes, directory, found.lasting)
        found.bind_databases()
        unrecorded = any(change.omitted not in ("", "cache") for change in found.changes.values())
        found.mark_foreign(began, copied=unrecorded or not sealed)
        found.mark_ignored(repository, env)
    return dict(sorted(found.changes.items()))


def predates(path: Path, began: float, copied: bool = True) -> bool:
    """Whether a file existed before `began`.

    With `copied`, an old modification time counts too: `gzip`, and `mv` across disks, keep it in a new file.
    """
    try:
        status = path.lstat()
    except OSError:
        return False
    birth = omissions.born(path, status) or status.st_ctime_ns
    earliest = min(birth, status.st_mtime_ns) if copied else birth
    return earliest / 1e9 < began - (CLOCK_LAG if earliest % 10**7 else 2)


class _Comparison:
    def __init__(self, old: Checkpoint, new: Checkpoint, directory: Path) -> None:
        self._old, self._new, self._directory = old, new, directory
        self.changes: dict[str, Change] = {}
        self._entries: dict[str, tuple[FileEntry | None, FileEntry | None]] = {}
        self._rules: tuple[dict[str, str], dict[str, str]] = {}, {}
        self._unseen: dict[str, FileEntry] = {}
        """Files of the old checkpoint that the new one did not look for."""
        self.lasting: set[str] = set()
        """The git folders that are in both."""

    def look(self, repository: Repository, owner: Owner) -> None:
        old, new = self._old, self._new
        if old.notes.format != new.notes.format or (new.notes.partial and not old.notes.partial):
            self._unseen = old.everything()
        elif not old.notes.partial:
            self._folder("", old.roots.get("."), new.roots.get("."), "")
            for root in {*old.notes.outside} & {*new.notes.outside}:
                self._folder(f"{root}/", old.roots.get(root), new.roots.get(root), f"{root}/")
        for path in {*old.notes.named} & {*new.notes.named}:
            self._note(path, old.roots.get(path), new.roots.get(path), "")
        disk = Disk(self._directory)
        with packs.writing(repository) as objects:
            for path, entry in self._unseen.items():
                above, found, _ = f"/{path}".partition("/.git/")
                inside = f"{above}/.git/"[1:] if found else ""
                if entry.version.omitted == "dependencies":
                    status = disk.status(path)
                    now = status and omissions.omitted(self._directory / path, status, "dependencies")
                elif entry.omission or (entry.folder and disk.is_folder(path)):
                    continue
                else:
                    now = disk.version(objects, path, expected=entry.object)
                if now != entry.version:
                    self.changes[path] = Change(entry.version, now, inside)
                    self._entries[path] = entry, None
            stored = [
                it.new.object for it in self.changes.values() if self._unseen and it.new and it.new.stored
            ]
            tree = objects.tree(dict.fromkeys(stored, False)) if stored else ""
        if tree:
            repository.keep(owner, tree)

    def _folder(self, path: str, was: FileEntry | None, now: FileEntry | None, inside: str) -> None:
        old, new = self._old.listing(was.object if was else ""), self._new.listing(now.object if now else "")
        nested = inside and any("HEAD" in it and ("objects" in it or "commondir" in it) for it in (old, new))
        if nested or f"/{path}".endswith("/.git/"):
            inside = path
            # The HEAD of one outside may be another worktree's, and so not listed.
            shared = path[:-1] in self._old.notes.outside
            self.lasting |= {path} if all("HEAD" in it or (shared and it) for it in (old, new)) else set()
            if path in self.changes:
                self.changes[path] = self.changes[path]._replace(repository=path)
        for rules, listing in zip(self._rules, (old, new), strict=True):
            if (file := listing.get(".gitignore")) and file.version.regular:
                rules[f"{path}.gitignore"] = file.object
        for name in old.keys() | new.keys():
            before, after = old.get(name), new.get(name)
            if before != after:
                files = [it if it and not it.folder else None for it in (before, after)]
                self._note(path + name, files[0], files[1], inside)
                folders = [it if it and it.folder else None for it in (before, after)]
                self._inner(f"{path}{name}/", folders[0], folders[1], inside)

    def _inner(self, path: str, was: FileEntry | None, now: FileEntry | None, inside: str) -> None:
        if not (was or now):
            return
        self._note(path, was, now, inside)
        only_now_recorded = was and was.omission and now and now.inode == was.inode
        if was and now and now.omission and not was.omission:
            self._unseen |= self._old.walk(was, path)
        elif not only_now_recorded and (was and was.object) != (now and now.object):
            self._folder(path, was, now, inside)

    def _note(self, path: str, was: FileEntry | None, now: FileEntry | None, inside: str) -> None:
        change = Change(was and was.version, now and now.version, inside)
        same = was and now and not was.folder and was[:3] == now[:3] and was.inode == now.inode
        only_limits_changed = same and change.omitted
        if change.old != change.new and not only_limits_changed:
            self.changes[path], self._entries[path] = change, (was, now)

    def bind_databases(self) -> None:
        """Adds a database's unchanged files if one of them changed, so that they are restored together."""
        changed = [path for path in self._entries if path in self.changes]
        parts = [
            it for path in changed if self._is_of_a_database(path) for it in databases.parts_of(base_of(path))
        ]
        for folder in databases.folders_of(changed, self._names):
            below = self._new.walk(self._new.entry(folder), folder)
            parts += [path for path, _ in below if databases.is_part(path, folder)]
        for part in parts:
            entry = self._new.entry(part)
            version = entry.version if entry and entry.folder == part.endswith("/") else None
            self.changes.setdefault(part, Change(version, version))

    def _is_of_a_database(self, path: str) -> bool:
        base, paged = base_of(path), any(it and it.size and not it.size % 512 for it in self._entries[path])
        if base == path and not paged:
            return False
        if databases.is_database(self._directory / base):
            return True
        # It may have been deleted, moved or overwritten.
        was = self._old.entry(base)
        if not was or was.folder or self.changes[path].repository:
            return False
        return base != path if was.omission else databases.has_header(self._old.read(was.object))

    def _names(self, folder: str) -> list[str]:
        sides = ((it, it.entry(folder)) for it in (self._old, self._new))
        return [name for it, entry in sides if entry and entry.folder for name in it.listing(entry.object)]

    def mark_foreign(self, began: float, copied: bool) -> None:
        for path, (was, now) in self._entries.items():
            change = self.changes.get(path)
            arrived = now and now.object and not now.folder and not (was and was.object == now.object)
            if not (change and now and arrived and not change.ref):
                continue
            rewritten = was and was.inode == now.inode and now.mtime / 1e9 >= began - CLOCK_LAG
            older = not rewritten and predates(self._directory / path, began, copied)
            if older and not self._accounted_for(now, began):
                self.changes[path] = change._replace(foreign=True)

    def _accounted_for(self, entry: FileEntry, began: float) -> bool:
        """Whether it is a recorded file under another name, or was made from one."""
        objects, times, inodes = self._recorded
        edited = entry.inode in inodes and entry.mtime / 1e9 >= began - CLOCK_LAG
        return entry.object in objects or entry.mtime in times or edited

    @cached_property
    def _recorded(self) -> tuple[set[str], set[int], set[int]]:
        """The objects of all recorded files, and the times and inodes of those that changed."""
        gone = [was for was, _ in self._entries.values() if was and was.object and not was.folder]
        whole = {entry.object for entry in self._old.everything().values()}
        return whole, {entry.mtime for entry in gone}, {entry.inode for entry in gone}

    def mark_ignored(self, repository: Repository, env: Mapping[str, str]) -> None:
        paths = [path for path, change in self.changes.items() if not change.repository]
        if not paths or not self._directory.is_dir():
            return
        objects = [self._rules[0]] if self._rules[0] == self._rules[1] else list(self._rules)
        rule_sets = [{path: self._new.read(name) for path, name in each.items()} for each in objects]
        top = Path(self._new.notes.top)
        for path in ignoring.ignored(repository, self._directory, top, paths, rule_sets, env):
            self.changes[path] = self.changes[path]._replace(ignored=True)


def only(changes: Mapping[str, Change], named: tuple[str, ...]) -> dict[str, Change]:
    """Keeps the changes to these paths and their parent folders, and the branch that they were made on."""
    above = [path for path in changes if path[-1] == "/" and any(is_under(each, path) for each in named)]
    own = {path: it for path, it in changes.items() if path in named or (path in above and not it.omitted)}
    return own and own | {path: it for path, it in changes.items() if it.ref and it.old == it.new}
