"""What happened to the files in a session's directory."""

import stat
from collections.abc import Mapping
from typing import Literal, NamedTuple

from eventstore.codec import pack, unpack

REF = 0o160000
"""The mode of a branch, a tag or HEAD, wherever git keeps it."""

Omission = Literal["", "large", "unreadable", "dependencies", "cache"]
REBUILT = ("dependencies", "cache")


class Version(NamedTuple):
    mode: int
    """The file's type and permissions, as `stat` gives them."""
    object: str = ""
    """Git's name for its content or for a link's target. For a ref, its value."""
    omitted: Omission = ""
    """Why its content was not recorded. A folder is omitted with all that it holds."""
    identity: str = ""
    """If it was omitted: the same after a rename, and different for any other file."""
    signature: str = ""
    """If it was omitted: changes when its content does."""

    @property
    def regular(self) -> bool:
        return stat.S_ISREG(self.mode) and not self.omitted

    @property
    def stored(self) -> bool:
        return bool(self.object) and self.mode != REF


FOLDER = Version(stat.S_IFDIR)
"""Format 2 did not record a folder's permissions."""


class Change(NamedTuple):
    """None: there was no such file. If both sides are equal, other changes depend on its staying so."""

    old: Version | None
    new: Version | None
    repository: str = ""
    """The git folder that it is in, such as `.git/`."""
    ignored: bool = False
    """By git."""
    foreign: bool = False
    """Its new content came from somewhere that was not recorded, so this may be the only copy."""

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
"""By path from the directory. A folder's path ends in a slash."""

Miss = Literal[
    "lost", "dependencies", "only_copy", "blocked", "changed", "in_use", "other_session", "background"
]
"""Why a rewind leaves a path as it is."""


def files_in(changes: Changes) -> list[str]:
    """The paths that a person would list: no git internals, and a folder only if it stands for its files."""
    return sorted(
        path
        for path, change in changes.items()
        if change.old != change.new and not change.repository and (change.omitted or path[-1] != "/")
    )


def ref_name(path: str, inside: str) -> str:
    """A ref as a person would say it. `inside` is its git folder."""
    name = path.removeprefix(inside)
    for prefix, word in (("refs/heads/", "branch "), ("refs/tags/", "tag "), ("refs/stash", "the stash")):
        name = word + name.removeprefix(prefix) if name.startswith(prefix) else name
    return name if inside == ".git/" or inside.startswith("../") else f"{name} of {inside}"


def is_under(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or inside it. Either may end in a slash."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def packed(changes: Changes) -> bytes:
    """A stored format. One command can change thousands of files, so events keep this in a blob."""
    return pack(dict(changes))


def unpacked(data: bytes) -> dict[str, Change]:
    return {
        path: Change(old and Version(*old), new and Version(*new), *more)
        for path, (old, new, *more) in unpack(data).items()
    }
