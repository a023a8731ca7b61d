"""Writes all of a checkpoint's git objects as one pack file, ten times faster than a file for each."""

import hashlib
import os
import struct
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import IO, Literal

from orchestrator.files.repository import Repository

ObjectType = Literal[b"commit", b"tree", b"blob"]

_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}
_COMPRESSED_UP_TO = 8 * 2**20
"""Bytes. Compressing more would keep a command waiting for seconds."""
_SMALL = 1024
_FAR = 2**31
"""From this offset on, the index needs eight bytes."""


class Pack:
    """Builds a pack in git's format: see gitformat-pack(5)."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, file.write(bytes(12))
        self._places: dict[str, tuple[int, int]] = {}

    def add(
        self, content: bytes, kind: ObjectType = b"blob", *, unless: str = "", compress: bool = True
    ) -> str:
        """Adds an object and returns its name. `unless` names an object that is already stored."""
        size = len(content)
        digest = hashlib.sha1(b"%s %d\0" % (kind, size), usedforsecurity=False)
        digest.update(content)
        name = digest.hexdigest()
        if name != unless and name not in self._places:
            if size <= _SMALL:  # Setting zlib up would take longer than all the rest.
                record = _start_of_small(kind, size) + content + zlib.adler32(content).to_bytes(4)
            else:
                record = _header(kind, size) + zlib.compress(content, compress and size <= _COMPRESSED_UP_TO)
            self._places[name] = zlib.crc32(record), self._end
            self._end += self._file.write(record)
        return name

    def tree(self, objects: Mapping[str, bool], label: str = "") -> str:
        """A tree that keeps these objects alive, and `label` under the name `-`. True marks another tree."""
        rows = [b"100644 -\0" + bytes.fromhex(label)] if label else []
        for name in sorted(objects):
            rows.append(f"{'40000' if objects[name] else '100644'} {name}\0".encode() + bytes.fromhex(name))
        return self.add(b"".join(rows), b"tree", compress=False)

    def commit(self, tree: str, message: bytes) -> str:
        who = "Segue <segue@localhost> 0 +0000"
        return self.add(f"tree {tree}\nauthor {who}\ncommitter {who}\n\n".encode() + message, b"commit")

    def discard(self) -> None:
        self._places.clear()

    def save(self, folder: Path) -> None:
        """Writes the pack, and then its index, which is what makes git see it."""
        if not self._places:
            return
        file = self._file
        file.seek(0)
        file.write(b"PACK" + struct.pack(">II", 2, len(self._places)))
        file.seek(0)
        digest = hashlib.sha1(usedforsecurity=False)
        while piece := file.read(2**20):
            digest.update(piece)
        file.write(digest.digest())
        _publish(file, folder / f"pack-{digest.hexdigest()}.pack")
        with _draft(folder) as index:
            index.write(self._index(digest.digest()))
            _publish(index, folder / f"pack-{digest.hexdigest()}.idx")

    def _index(self, checksum: bytes) -> bytes:
        names = sorted(self._places)
        digests, places = bytes.fromhex("".join(names)), list(map(self._places.__getitem__, names))
        firsts, sums, offsets = Counter(digests[::20]), [it[0] for it in places], [it[1] for it in places]
        far = {offset: n for n, offset in enumerate(each for each in offsets if each >= _FAR)}
        body = b"".join(
            [
                b"\xfftOc" + struct.pack(">257I", 2, *accumulate(firsts[byte] for byte in range(256))),
                digests,
                struct.pack(f">{len(names)}I", *sums),
                struct.pack(f">{len(names)}I", *(_FAR | far[it] if it in far else it for it in offsets)),
                struct.pack(f">{len(far)}Q", *far),
                checksum,
            ]
        )
        return body + hashlib.sha1(body, usedforsecurity=False).digest()


def _header(kind: ObjectType, size: int) -> bytes:
    header, rest = [_TYPES[kind] << 4 | size & 15], size >> 4
    while rest:
        header[-1] |= 128
        header.append(rest & 127)
        rest >>= 7
    return bytes(header)


@cache
def _start_of_small(kind: ObjectType, size: int) -> bytes:
    """Returns an object's header and the start of an uncompressed zlib stream."""
    return _header(kind, size) + b"\x78\x01\x01" + struct.pack("<HH", size, size ^ 0xFFFF)


@contextmanager
def writing(repository: Repository) -> Iterator[Pack]:
    """Yields a new pack, whose objects can be read once the block has ended."""
    folder = repository.path / "objects" / "pack"
    folder.mkdir(0o700, exist_ok=True)
    with _draft(folder) as file:
        yield (pack := Pack(file))
        pack.save(folder)


@contextmanager
def _draft(folder: Path) -> Iterator[IO[bytes]]:
    opened, name = tempfile.mkstemp(prefix="tmp_pack_", dir=folder)  # `git gc` removes what a kill leaves.
    try:
        with open(name, "r+b", buffering=2**20) as file:
            yield file
    finally:
        os.close(opened)
        Path(name).unlink(missing_ok=True)


def _publish(file: IO[bytes], target: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    os.replace(file.name, target)
