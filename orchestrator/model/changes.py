"""What happened to the files in a session's directory."""

import stat
from collections.abc import Mapping
from typing import Literal, NamedTuple

from eventstore.codec import pack, unpack


class Version(NamedTuple):
    mode: int
    """The file's type and permissions, as `stat` gives them."""
    object: str = ""
    """Git's name for its content, or for a link's target."""

    @property
    def regular(self) -> bool:
        return stat.S_ISREG(self.mode)


FOLDER = Version(stat.S_IFDIR)


class Change(NamedTuple):
    """None: there was no such file."""

    old: Version | None
    new: Version | None

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"


Changes = Mapping[str, Change]
"""By path from the directory. A folder's path ends in a slash."""


def files_in(changes: Changes) -> list[str]:
    return sorted(path for path in changes if not path.endswith("/"))


def packed(changes: Changes) -> bytes:
    """A stored format. One command can change thousands of files, so events keep this in a blob."""
    return pack(dict(changes))


def unpacked(data: bytes) -> dict[str, Change]:
    return {
        path: Change(*(Version(*side) if side else None for side in sides))
        for path, sides in unpack(data).items()
    }
