"""Holds on disk, within limits, the versions of files that were seen during a session's open step."""

import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.system.engine_files import write_private

Kind = Literal["project", "output", "bulk"]
"""`output` is in a new or ignored folder, and `bulk` was written with many others."""

LARGE_BYTES = 2**20
_VERSIONS_OF_A_FILE = 20
_TOKEN = re.compile(rb"[\w\x80-\xff]+|\S")
_MOST: dict[tuple[Kind, bool], tuple[int, int]] = {
    ("project", False): (500, 32 * 2**20),
    ("project", True): (50, 200 * 2**20),
    ("output", False): (500, 32 * 2**20),
    ("output", True): (50, 200 * 2**20),
    ("bulk", False): (1000, 64 * 2**20),
    ("bulk", True): (5, 50 * 2**20),
}
"""Versions and bytes, by kind and by whether it is large. So a program's output leaves room for a person."""


class Sighting(NamedTuple):
    path: str
    at: float
    kind: Kind
    size: int
    digest: str

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:24]

    def begins(self, content: bytes) -> bool:
        return len(content) >= self.size and _digest(memoryview(content)[: self.size]) == self.digest


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


class Sightings:
    """Each is a file with a line of JSON and then the content. It appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.of: dict[str, list[Sighting]] = {}
        """By path, oldest first."""
        self._unique: dict[Sighting, int] = {}
        """How many bytes of a version's words the next one lacks. A draft that was only added to has few."""
        self._count, self._bytes = Counter[tuple[Kind, bool]](), Counter[tuple[Kind, bool]]()

    def load(self, since: float) -> None:
        """Takes over those that another process saw."""
        found = []
        for file in self._folder.glob("*.seen"):
            with suppress(OSError, ValueError, TypeError), file.open("rb") as opened:
                found.append(Sighting(*json.loads(opened.readline())))
        for each in sorted((it for it in found if it.at >= since), key=lambda it: it.at):
            self.of.setdefault(each.path, []).append(each)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def has_room(self, path: str, kind: Kind, size: int) -> bool:
        """The file's own earlier versions do not count, since they can be dropped for this one."""
        share = kind, size > LARGE_BYTES
        own = [it.size for it in self.of.get(path, ()) if _share(it) == share]
        versions, room = _MOST[share]
        return self._count[share] - len(own) < versions and self._bytes[share] - sum(own) + size <= room

    def add(self, path: str, at: float, kind: Kind, content: bytes) -> None:
        new, earlier = Sighting(path, at, kind, len(content), _digest(content)), self.of.get(path, [])
        if earlier and earlier[-1].digest == new.digest:
            return
        if earlier and max(earlier[-1].size, new.size) <= LARGE_BYTES:
            gone = Counter(_TOKEN.findall(self.content(earlier[-1]))) - Counter(_TOKEN.findall(content))
            self._unique[earlier[-1]] = sum(map(len, gone.elements()))
        self._folder.mkdir(0o700, exist_ok=True)
        write_private(draft := self._folder / "draft", f"{json.dumps(new)}\n".encode() + content)
        draft.replace(self._file(new))
        self.of[path] = [*earlier, new]
        self._count[share := _share(new)] += 1
        self._bytes[share] += new.size
        # A file that only grows, as a log does, loses nothing.
        self.remove([it for it in earlier if it.begins(content)])
        versions, room = _MOST[share]
        while (own := self.of[path])[1:] and (
            len(own) > _VERSIONS_OF_A_FILE or self._count[share] > versions or self._bytes[share] > room
        ):
            self.remove([min(own[:-1], key=lambda it: self._unique.get(it, 0))])

    def remove(self, sightings: Collection[Sighting]) -> None:
        for each in sightings:
            self.of[each.path].remove(each)
            self._unique.pop(each, None)
            self._count[_share(each)] -= 1
            self._bytes[_share(each)] -= each.size
            self._file(each).unlink(missing_ok=True)

    def content(self, sighting: Sighting) -> bytes:
        """Empty if it has gone, or a power cut tore it."""
        with suppress(FileNotFoundError), self._file(sighting).open("rb") as file:
            file.readline()
            return content if sighting.begins(content := file.read()) else b""
        return b""

    def _file(self, sighting: Sighting) -> Path:
        return self._folder / f"{sighting.name}.seen"


def _share(sighting: Sighting) -> tuple[Kind, bool]:
    return sighting.kind, sighting.size > LARGE_BYTES
