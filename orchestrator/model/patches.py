"""Reads from a patch which files it changes, and where."""

import re
from dataclasses import dataclass, field
from typing import Literal

_HEADER = re.compile(r'diff --git ("?)a/(.*)\1 \1b/\2\1')
_HUNK = re.compile(r"@@ -(\d+)(,0)?")


@dataclass
class FileStat:
    path: str
    change: Literal["added", "modified", "deleted"] = "modified"
    added: int = 0
    removed: int = 0
    """Lines. A binary file has none."""


@dataclass
class FilePatch:
    stat: FileStat
    borders: set[int] = field(default_factory=set)
    """The places between old lines that the changes touch. N is before line N."""

    def overlaps(self, other: "FilePatch") -> bool:
        """Whether they change the same lines or adjacent ones, which git cannot merge either."""
        whole = any(it.stat.change != "modified" or not it.borders for it in (self, other))
        return whole or not self.borders.isdisjoint(other.borders)


def files_of(patch: bytes) -> dict[str, FilePatch]:
    found, file, number = dict[str, FilePatch](), FilePatch(FileStat("")), 0
    for line in patch.decode(errors="backslashreplace").split("\n"):
        if header := _HEADER.fullmatch(line):
            file, number = found.setdefault(header[2], FilePatch(FileStat(header[2]))), 0
        elif hunk := _HUNK.match(line):
            number = int(hunk[1]) + bool(hunk[2])
        elif not number:
            if line.startswith(("new file mode", "deleted file mode")):
                file.stat.change = "added" if line[0] == "n" else "deleted"
        elif line.startswith(("+", "!")):
            file.stat.added += 1
            file.borders.add(number)
        elif line.startswith("-"):
            file.stat.removed += 1
            file.borders |= {number, number := number + 1}
        elif line.startswith(" "):
            number += 1
    return found
