"""Defines the record of how files changed between two checkpoints."""

import re
import stat
from collections.abc import Mapping
from typing import Literal, NamedTuple

from eventstore.codec import pack, unpack

REF = 0o160000
"""The mode of a branch, a tag or HEAD, wherever git keeps it."""

Omission = Literal["", "large", "unreadable", "dependencies", "cache"]
REBUILT = ("dependencies", "cache")
TEST_FILE = re.compile(
    r"(?i:(?:^|/)(?:tests?|__tests__|specs?)/|(?:^|/)(?:test_[^/]*|conftest|tests?)\.\w+$|[._](?:test|spec)\.\w+$)"
    r"|[a-z0-9]Tests?\.\w+$"
)


class Version(NamedTuple):
    mode: int
    """The file's type and permissions, as `stat` gives them."""
    object: str = ""
    """Git's hash of its content or link target. For a ref, its value."""
    omitted: Omission = ""
    """Why its content was not recorded. A folder is omitted with all its contents."""
    identity: str = ""
    """For an omitted file: an id that survives a rename."""
    signature: str = ""
    """For an omitted file: changes when its content does."""

    @property
    def regular(self) -> bool:
        return stat.S_ISREG(self.mode) and not self.omitted

    @property
    def stored(self) -> bool:
        return bool(self.object) and self.mode != REF


FOLDER = Version(stat.S_IFDIR)
"""Format 2 did not record a folder's permissions."""


class Change(NamedTuple):
    """None means no such file. Equal sides mean that other changes need the file to stay unchanged."""

    old: Version | None
    new: Version | None
    repository: str = ""
    """The git folder that it is in, such as `.git/`."""
    ignored: bool = False
    """Whether git ignores it."""
    foreign: bool = False
    """Whether its new content has no recorded source, so that this may be the only copy."""

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    @property
    def omitted(self) -> Omission:
        return (self.old and self.old.omitted) or (self.new and self.new.omitted) or ""

    @property
    def ref(self) -> bool:
        return any(side and side.mode == REF for side in (self.old, self.new))


Changes = Mapping[str, Change]
"""Keyed by relative path. A folder's path ends in a slash."""


class Overwritten(NamedTuple):
    """A version of a file that existed only while a command or a job ran."""

    path: str
    base: str
    """The file's object before the command. Empty if there was no such file."""
    object: str
    at: float
    by_hand: bool
    """Whether it looks like a person's edit that the command discarded."""

    @property
    def id(self) -> str:
        return self.object[:10]


Miss = Literal[
    "lost",
    "dependencies",
    "only_copy",
    "blocked",
    "changed",
    "in_use",
    "database",
    "other_session",
    "background",
]
"""Why a rewind leaves a path as it is."""


def files_in(changes: Changes) -> list[str]:
    """Lists the paths to show: no git internals, and a folder only if its files were omitted."""
    return sorted(
        path
        for path, change in changes.items()
        if change.old != change.new and not change.repository and (change.omitted or path[-1] != "/")
    )


def ref_name(path: str, inside: str) -> str:
    """Returns a readable name, such as `branch main`. `inside` is the ref's git folder."""
    name = path.removeprefix(inside)
    for prefix, word in (("refs/heads/", "branch "), ("refs/tags/", "tag "), ("refs/stash", "the stash")):
        name = word + name.removeprefix(prefix) if name.startswith(prefix) else name
    return name if inside == ".git/" or inside.startswith("../") else f"{name} of {inside}"


def is_under(path: str, folder: str) -> bool:
    """Also true for `folder` itself. Either may end in a slash."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def packed(changes: Changes) -> bytes:
    """A stored format. One command can change thousands of files, so events keep this in a blob."""
    return pack(dict(changes))


def unpacked(data: bytes) -> dict[str, Change]:
    return {
        path: Change(old and Version(*old), new and Version(*new), *more)
        for path, (old, new, *more) in unpack(data).items()
    }
