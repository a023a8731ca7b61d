"""Defines the stored format of a checkpoint: a git commit, with a listing of entries for each folder.

A listing is a blob, and not a git tree, which could hold neither permissions nor a name such as `.git`.
"""

import json
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eventstore.codec import pack, unpack
from orchestrator.files.packs import Pack
from orchestrator.files.repository import Repository, names
from orchestrator.model.changes import FOLDER, Version


class FileEntry(NamedTuple):
    mode: int
    size: int = 0
    mtime: int = 0
    ctime: int = 0
    """0 if the file had only just changed, so that it could change again within the same tick."""
    inode: int = 0
    object: str = ""
    """For a folder, the tree that has its listing."""
    omission: Version | None = None

    @property
    def folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def version(self) -> Version:
        return self.omission or Version(self.mode, "" if self.folder else self.object)


FolderListing = dict[str, FileEntry]


def load(read: Callable[[str], bytes], tree: str) -> FolderListing:
    rows = unpack(read(f"{tree}:-"))
    return {name: FileEntry._make((*row[:-1], row[-1] and Version(*row[-1]))) for name, row in rows.items()}


def store(objects: Pack, listing: FolderListing) -> str:
    """Returns the name of the folder's tree."""
    held = {entry.object: stat.S_ISDIR(entry.mode) for entry in listing.values() if entry.object}
    return objects.tree(held, objects.add(pack(listing), compress=False))


@dataclass(frozen=True)
class Notes:
    """A checkpoint's metadata, stored as JSON in the commit message."""

    top: str = ""
    """The folder whose ignore rules hold."""
    own_git: str = ""
    """The git folder with this directory's HEAD, from the directory."""
    outside: list[str] = field(default_factory=list)
    """Git folders that are recorded although they are not in the directory."""
    named: list[str] = field(default_factory=list)
    """Paths that file tools write, and that are recorded although their folder is not."""
    partial: str = ""
    """Why only `named` is recorded."""
    format: int = 3


class Checkpoint:
    """Reads one checkpoint. Its root listing has the directory under `.`, beside `outside` and `named`."""

    def __init__(self, repository: Repository, read: Callable[[str], bytes], commit: str) -> None:
        self.read, self._listings = read, dict[str, FolderListing]()
        fields = json.loads(read(commit).partition(b"\n\n")[2])
        if "format" in fields:
            self.notes, self.roots = Notes(**fields), self.listing(commit)
        else:
            self.roots = _format_2(repository, commit, fields)
            self.notes = Notes(named=[*self.roots], partial=fields["partial"], format=2)

    def listing(self, tree: str) -> FolderListing:
        if tree and tree not in self._listings:
            self._listings[tree] = load(self.read, tree)
        return self._listings[tree] if tree else {}

    def entry(self, path: str) -> FileEntry | None:
        path = path.rstrip("/")
        if path in self.roots:
            return self.roots[path]
        root = next((each for each in self.notes.outside if path.startswith(f"{each}/")), ".")
        found = self.roots.get(root)
        for name in (path if root == "." else path.removeprefix(f"{root}/")).split("/"):
            found = self.listing(found.object).get(name) if found and found.folder else None
        return found

    def walk(self, folder: FileEntry | None, prefix: str = "") -> Iterator[tuple[str, FileEntry]]:
        """Yields everything below a folder. A folder's path ends in a slash."""
        waiting = [(prefix, folder)] if folder and folder.folder else []
        while waiting:
            above, inner = waiting.pop()
            for name, entry in self.listing(inner.object).items():
                yield (path := f"{above}{name}{'/' * entry.folder}"), entry
                waiting += [(path, entry)] if entry.folder else []

    def everything(self) -> FolderListing:
        """Lists every entry that was in the directory."""
        named = {path: self.roots[path] for path in self.notes.named if path in self.roots}
        return dict(self.walk(self.roots.get("."))) | named


def _format_2(repository: Repository, commit: str, notes: Mapping[str, object]) -> FolderListing:
    """Reads a format 2 checkpoint: a plain git tree, with no record of omitted files."""
    usual, modes, bare = notes["usual"], notes["modes"], notes["bare"]
    assert isinstance(usual, int) and isinstance(modes, dict) and isinstance(bare, list)
    found = dict.fromkeys(bare, FileEntry(FOLDER.mode))
    for line in names(repository.run("ls-tree", "-r", "-z", commit)):
        about, _, path = line.partition("\t")
        mode, _, name = about.split()
        if mode == "120000":
            found[path] = FileEntry(stat.S_IFLNK, object=name)
        elif mode != "160000":
            permissions = usual | (usual & 0o444) >> 2 if mode == "100755" else usual
            found[path] = FileEntry(stat.S_IFREG | modes.get(path, permissions), object=name)
    return found
