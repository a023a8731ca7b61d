"""Scans a directory for files that changed since its last checkpoint, and stores them."""

import marshal
import os
import re
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from orchestrator.files import listings, omissions, stamping
from orchestrator.files.listings import FileEntry, FolderListing
from orchestrator.files.packs import Pack
from orchestrator.model.changes import REBUILT, Omission

MAX_FILES = 200_000
MAX_DEPTH = 200
SCAN_SECONDS = 30

_FILES = (stat.S_IFREG, stat.S_IFLNK)
_TICK = 50 * 10**6
"""Nanoseconds within which two changes may get the same time."""
_COARSE_TICK = 2 * 10**9
_LOOSE_OBJECTS = re.compile(r"(?:\.git|modules/.*)/objects/[0-9a-f]{2}/\Z")
_WORTH_A_HELPER = 10_000
"""About how many files make a second process worth starting."""
_MANY_LOOSE = 32
"""In each of the 256 folders. Git packs them long before that, unless it is told not to."""


class TooLarge(Exception):
    pass


class FolderState(NamedTuple):
    """A folder's state at the last checkpoint. A stamp of 0 means that it must be scanned again."""

    stamp: int
    """A hash of the folder's own status, which changes with its list of names."""
    names: str
    """Joined by slashes."""
    stamps: int
    """A hash of the status of every entry in it."""
    folders: list[str]
    size: int
    """The bytes that are recorded of its own files."""
    omits: bool
    tree: str
    partial: Omission = ""
    """Why it is recorded only as far as the repositories in it, if so."""


@dataclass
class Folder:
    """A folder that has changed, or has a change below it."""

    seen: FolderState
    """It has no tree yet."""
    inode: int
    listing: FolderListing
    unread: dict[str, str] = field(default_factory=dict)
    """Files to store, each with the object that it last had."""


@dataclass
class Rules:
    skipped: Collection[str]
    """Paths to leave out entirely, such as Segue's own state."""
    known: Mapping[str, Omission]
    """Omitted files by identity, so that they stay omitted after a move."""
    tracked: Callable[[str], bool]
    """Whether git tracks anything in a folder."""
    listing: Callable[[str], FolderListing]
    """Reads a tree of the last checkpoint."""
    repositories: Collection[str] = ()
    """Git folders whose work trees are recorded even inside a folder that can be rebuilt."""


class Scan:
    """One scan. Paths are relative to the directory, and a folder's ends in a slash."""

    def __init__(self, directory: str, last: Mapping[str, FolderState], rules: Rules) -> None:
        self._directory, self._last, self._rules = directory, last, rules
        self._began, self._deadline = time.time_ns(), time.monotonic() + SCAN_SECONDS
        self._inodes = {int(each.partition("-")[0]) for each in rules.known}
        self._skipped_in = {path[: path.rfind("/") + 1] for path in rules.skipped}
        self.seen: dict[str, FolderState] = {}
        self.changed: dict[str, Folder] = {}
        """The changed folders, children before parents."""
        self.omitted: dict[str, FileEntry] = {}
        self.files = self.size = 0
        self.checkouts = {_work_tree(each): each for each in rules.repositories}
        """The git folders of `rules`, and those that the scan finds among dependencies, by work tree."""
        self.entered: set[str] = set()
        """The work trees that it has reached inside folders that can be rebuilt."""
        self._helped: Callable[[str], int | None] = lambda path: None

    @contextmanager
    def with_a_helper(self) -> Iterator[None]:
        """Starts a second process to stamp the folders that the scan will reach last."""
        leaves = [
            (path, it.names)
            for path, it in self._last.items()
            if it.names and not (it.folders or it.omits or _LOOSE_OBJECTS.search(path))
        ]
        given = dict(leaves[len(leaves) * 2 // 5 :])
        if sum(names.count("/") for names in given.values()) < _WORTH_A_HELPER // 2:
            yield
            return
        with tempfile.TemporaryFile() as asked:
            asked.write(marshal.dumps(given))
            asked.seek(0)
            line = [sys.executable, "-I", "-S", stamping.__file__]
            with subprocess.Popen(line, cwd=self._directory, stdin=asked, stdout=subprocess.PIPE) as helper:
                found: Callable[[], dict[str, int]] = cache(
                    lambda: marshal.loads(said) if (said := helper.communicate()[0]) else {}
                )
                self._helped = lambda path: found().get(path) if path in given else None
                try:
                    yield
                finally:
                    helper.kill()

    def folder(self, path: str, status: os.stat_result, depth: int = 0) -> FileEntry:
        """Scans a folder. If it has changed, its entry has no object until `store`."""
        why = self._known(path, status) if depth else ""
        if why and (omitted := self._omit_folder(path, status, why, depth)):
            return omitted
        last = self._last.get(path)
        stamp = hash(stamping.STAMP(status)) if self._settled(status, exact=True) else 0
        if last and stamp and last.stamp == stamp and last.stamps == self._helped(path):
            self._count(last.names.count("/") + 1, depth)
            return self._unchanged(path, status, last)
        try:
            opened = os.open(f"{self._directory}/{path}", os.O_RDONLY | os.O_DIRECTORY)
        except PermissionError:
            return self._omit(path, status, "unreadable")
        try:
            joined = last.names if last and stamp and last.stamp == stamp else self._names(path, opened)
            names = joined.split("/") if joined else []
            # A folder that is recorded stays so, whatever is put in it.
            why = self._rebuildable(path, names) if depth and (not last or last.partial) else ""
            if last and last.partial and self._holds_a_repository(path):  # It may be emptied and refilled.
                why = why or last.partial
            if why and (omitted := self._omit_folder(path, status, why, depth)):
                return omitted
            self._count(len(names), depth)
            # Git never changes a loose object, so one of very many stands for the rest.
            sampled = len(names) > _MANY_LOOSE and bool(_LOOSE_OBJECTS.search(path))
            found = _statuses(opened, names[:1] if sampled else names)
            stamps = stamping.of(found.values())
            unchanged = bool(last and last.stamps == stamps and last.names == joined and not last.omits)
            if sampled and not (last and unchanged and not last.folders):
                found = _statuses(opened, names)
        except PermissionError:
            return self._omit(path, status, "unreadable")
        finally:
            os.close(opened)
        if last and unchanged:
            inner = self._folders(path, last.folders, found, depth)
            still = [
                name
                for name, each in inner.items()
                if each.object or (each.version.omitted == "cache" and f"{path}{name}/" not in self._last)
            ]
            if len(still) == len(last.folders):
                return self._unchanged(
                    path, status, last._replace(stamp=stamp) if last.stamp != stamp else last
                )
        else:
            folders = [name for name, each in found.items() if stat.S_ISDIR(each.st_mode)]
            inner = self._folders(path, folders, found, depth)
        tree = self._list(
            path, status.st_ino, found, inner, FolderState(stamp, joined, stamps, [*inner], 0, False, "")
        )
        return FileEntry(status.st_mode, inode=status.st_ino, object=tree)

    def _omit_folder(self, path: str, status: os.stat_result, why: Omission, depth: int) -> FileEntry | None:
        """Omits all of a folder but the repositories in it. Returns None if it is one, to be scanned."""
        place = f"{self._directory}/{path}"
        if why == "dependencies":
            self.checkouts |= {_work_tree(path + it): path + it for it in omissions.clones_in(place)}
        if why not in REBUILT or not self._holds_a_repository(path):
            return self._omit(path, status, why)
        if path in self.checkouts:
            self.entered.add(path)
            return None
        listing, folders = {}, []
        for name in sorted(os.listdir(place)):
            with suppress(FileNotFoundError, NotADirectoryError):  # It went while we looked.
                found, inner = os.lstat(place + name), f"{path}{name}/"
                if stat.S_ISDIR(found.st_mode):
                    kind = "cache" if omissions.is_cache(name) else why
                    entry = self._omit_folder(inner, found, kind, depth + 1)
                    listing[name] = entry or self.folder(inner, found, depth + 1)
                    folders.append(name)
                elif stat.S_IFMT(found.st_mode) in _FILES:
                    listing[name] = self._omit(path + name, found, why)
        seen = FolderState(0, "", 0, folders, 0, False, "", partial=why)
        tree = self._list(path, status.st_ino, {}, listing, seen)
        return FileEntry(status.st_mode, inode=status.st_ino, object=tree)

    def _holds_a_repository(self, path: str) -> bool:
        return any(each.startswith(path) for each in self.checkouts)

    def _unchanged(self, path: str, status: os.stat_result, last: FolderState) -> FileEntry:
        self.seen[path] = last
        self.size += last.size
        return FileEntry(status.st_mode, inode=status.st_ino, object=last.tree)

    def _folders(
        self, path: str, names: list[str], found: Mapping[str, os.stat_result], depth: int
    ) -> FolderListing:
        inner = {}
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):  # It went while we looked.
                inner[name] = self.folder(f"{path}{name}/", found[name], depth + 1)
        return inner

    def _list(
        self,
        path: str,
        inode: int,
        found: Mapping[str, os.stat_result],
        inner: FolderListing,
        seen: FolderState,
    ) -> str:
        """Lists a folder's files. Returns its old tree if nothing has changed."""
        last = self._last.get(path)
        before = self._rules.listing(last.tree) if last else {}
        listing, unread, size, omits, stamps = dict(inner), {}, 0, False, seen.stamps
        for name, status in found.items():
            if stat.S_IFMT(status.st_mode) in _FILES:
                old = before.get(name)
                listing[name] = entry = self.file(path + name, status, old)
                if entry.omission:
                    omits = True
                    continue
                size += entry.size
                stamps = stamps if entry.ctime else 0
                if not entry.object:
                    unread[name] = old.object if old and not old.folder else ""
        self.size += size
        seen = seen._replace(stamps=stamps, size=size, omits=omits)
        if last and listing == before:
            self.seen[path] = seen._replace(tree=last.tree)
            return last.tree
        self.changed[path] = Folder(seen, inode, listing, unread)
        return ""

    def file(self, path: str, status: os.stat_result, old: FileEntry | None = None) -> FileEntry:
        """Returns a file's entry, which has an object only if the file is unchanged."""
        ctime, mtime, size, inode = stamping.STAMP(status)
        if size > omissions.MAX_FILE_BYTES:
            return self._omit(path, status, "large")
        if inode in self._inodes and (why := self._known(path, status)):
            return self._omit(path, status, why)
        ctime = ctime if self._settled(status) else 0
        entry = FileEntry(
            stat.S_IFLNK if stat.S_ISLNK(status.st_mode) else status.st_mode, size, mtime, ctime, inode
        )
        return old if old and old.object and ctime and old[:5] == entry[:5] else entry

    def store(self, objects: Pack) -> None:
        for path, folder in self.changed.items():
            self.read(objects, path, folder)
            listing = folder.listing
            for name in folder.seen.folders:
                if not listing[name].omission:
                    listing[name] = listing[name]._replace(object=self.seen[f"{path}{name}/"].tree)
            self.seen[path] = folder.seen._replace(tree=listings.store(objects, listing))

    def read(self, objects: Pack, path: str, folder: Folder) -> None:
        """Stores the files that have changed. It follows no link that a job has put there since."""
        listing, compress, opened = folder.listing, "objects/" not in path, -1
        with suppress(OSError):
            opened = (
                os.open(f"{self._directory}/{path}", os.O_RDONLY | os.O_DIRECTORY) if folder.unread else -1
            )
        same = opened >= 0 and os.fstat(opened).st_ino == folder.inode
        try:
            for name, old in folder.unread.items():
                mode, size, mtime, ctime, inode, _, _ = listing[name]
                try:
                    content = _content(opened if same else -1, name, mode, size)
                except OSError:
                    folder.seen = folder.seen._replace(stamps=0, omits=True)
                    del listing[name]
                    with suppress(OSError):  # Otherwise it has gone.
                        status = os.lstat(f"{self._directory}/{path}{name}")
                        listing[name] = self._omit(path + name, status, "unreadable")
                else:
                    stored = objects.add(content, unless=old, compress=compress)
                    listing[name] = FileEntry(mode, size, mtime, ctime, inode, stored)
        finally:
            if opened >= 0:
                os.close(opened)

    def single(self, objects: Pack, path: str, status: os.stat_result) -> FileEntry | None:
        """Stores one file by itself."""
        above, name = path[: path.rfind("/") + 1], path[path.rfind("/") + 1 :]
        inode, entry = os.stat(f"{self._directory}/{above}").st_ino, self.file(path, status)
        unread = {} if entry.omission else {name: ""}
        folder = Folder(FolderState(0, "", 0, [], 0, False, ""), inode, {name: entry}, unread)
        self.read(objects, above, folder)
        return folder.listing.get(name)

    def _names(self, path: str, opened: int) -> str:
        names = sorted(os.listdir(opened))
        if path in self._skipped_in:
            names = [name for name in names if path + name not in self._rules.skipped]
        return "/".join(names)

    def _settled(self, status: os.stat_result, exact: bool = False) -> bool:
        """Whether the file's time is old enough that a further change would give it a new one."""
        if status.st_ctime_ns % 10**7:
            return status.st_ctime_ns < self._began - _TICK
        return not exact and max(status.st_ctime_ns, status.st_mtime_ns) < self._began - _COARSE_TICK

    def _known(self, path: str, status: os.stat_result) -> Omission:
        if status.st_ino not in self._inodes:
            return ""
        return self._rules.known.get(omissions.identity(f"{self._directory}/{path}", status), "")

    def _rebuildable(self, path: str, names: list[str]) -> Omission:
        name = path[path.rfind("/", 0, -1) + 1 : -1]
        why = omissions.rebuildable(name, names)
        spared = why and name != "__pycache__" and (".git/" in path or self._rules.tracked(path))
        return "" if spared else why

    def _omit(self, path: str, status: os.stat_result, why: Omission) -> FileEntry:
        version = omissions.omitted(f"{self._directory}/{path}", status, why)
        size, mtime = (0, 0) if path[-1:] == "/" else (status.st_size, status.st_mtime_ns)
        self.omitted[path] = entry = FileEntry(
            status.st_mode, size, mtime, 1, status.st_ino, omission=version
        )
        return entry

    def _count(self, files: int, depth: int) -> None:
        self.files += files
        if self.files > MAX_FILES:
            raise TooLarge(f"it has over {MAX_FILES:,} files")
        if depth > MAX_DEPTH:
            raise TooLarge(f"its folders nest over {MAX_DEPTH} deep")
        if time.monotonic() > self._deadline:
            raise TooLarge(f"listing it takes over {SCAN_SECONDS} s")


def _work_tree(git_folder: str) -> str:
    """A bare repository stands for itself."""
    return git_folder.removesuffix(".git") if f"/{git_folder}".endswith("/.git") else f"{git_folder}/"


def _statuses(folder: int, names: list[str]) -> dict[str, os.stat_result]:
    lstat = os.lstat
    try:
        return {name: lstat(name, dir_fd=folder) for name in names}
    except FileNotFoundError:
        found = {}
        for name in names:
            with suppress(FileNotFoundError):
                found[name] = lstat(name, dir_fd=folder)
        return found


def _content(folder: int, name: str, mode: int, size: int) -> bytes:
    if mode == stat.S_IFLNK:
        return os.fsencode(os.readlink(name, dir_fd=folder))
    opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        content = os.read(opened, size + 1)
        # It has changed since it was listed, or its file system hands it out in pieces.
        while len(content) != size and (more := os.read(opened, max(size, 2**20))):
            if len(content := content + more) > omissions.MAX_FILE_BYTES:
                raise OSError
        return content
    finally:
        os.close(opened)
