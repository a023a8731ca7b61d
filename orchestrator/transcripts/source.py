"""Reads large JSON and JSON Lines files one record at a time, within limits on size and nesting."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

from orchestrator.model.errors import BadInput
from orchestrator.transcripts.values import Json, Warnings

MAX_FILE_BYTES = 2 * 2**30
MAX_RECORD_BYTES = 64 * 2**20
MAX_RECORDS = 1_000_000
MAX_DEPTH = 200

Elements = Callable[[], Iterable[Any]]
"""Reads the elements of an array, from the start each time."""

_CHUNK = 2**20
_TOKEN = re.compile(r"[^ \t\r\n]")
# Python refuses to convert integers of thousands of digits, and would write infinities back as invalid JSON.
_DECODER = json.JSONDecoder(
    strict=False,
    parse_int=lambda digits: int(digits) if len(digits) < 600 else digits,
    parse_float=lambda digits: number if math.isfinite(number := float(digits)) else digits,
    parse_constant=str,
)


def _too_large(where: str) -> BadInput:
    return BadInput(f"{where} is larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB for one record.")


def _too_many(path: Path) -> BadInput:
    return BadInput(f"{path} has more than the limit of {MAX_RECORDS:,} records. Split it.")


def _decode(source: str, start: int, where: str, depth: int = MAX_DEPTH) -> tuple[Any, int]:
    """Returns the value at `start`, and the position where it ends."""
    try:
        value, end = _DECODER.raw_decode(source, start)
    except RecursionError:
        pass
    else:
        level = [value]
        for _ in range(depth + 1):
            nested = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
            if not nested:
                return value, end
            level = list(chain.from_iterable(nested))
    raise BadInput(f"{where} is nested deeper than the limit of {depth} levels.")


def parse(source: str, where: str, depth: int = MAX_DEPTH) -> Any:
    """Raises ValueError if the text is malformed."""
    source = source.strip()
    value, end = _decode(source, 0, where, depth)
    if end != len(source):
        raise ValueError("text follows the value")
    return value


def parse_object(source: str, depth: int = MAX_DEPTH) -> Json | None:
    """Returns None unless the text is a JSON object within the limits."""
    try:
        value = parse(source, "", depth)
    except (ValueError, BadInput):
        return None
    return value if isinstance(value, dict) else None


@dataclass(frozen=True)
class JsonLines:
    """The first `size` bytes of a JSON Lines file, so that every pass sees the same lines while it grows."""

    path: Path
    size: int
    warnings: Warnings = field(default_factory=Warnings)
    most: int | None = None
    """Stop after this many records."""
    compressed: bool = False
    """If set, `size` is the decompressed size, and the file can only be read sequentially."""

    @classmethod
    def of(cls, path: Path, warnings: Warnings | None = None) -> "JsonLines":
        with path.open("rb") as file:
            compressed = file.read(4) == b"\x28\xb5\x2f\xfd"  # Zstandard's.
        size = MAX_FILE_BYTES + 1 if compressed else path.stat().st_size
        return cls(path, size, Warnings() if warnings is None else warnings, compressed=compressed)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            if not self.compressed:
                yield file
                return
            import zstandard

            try:
                yield io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file))
            except zstandard.ZstdError as error:
                raise BadInput(f"{self.path} cannot be decompressed: {error}.") from None

    def __iter__(self) -> Iterator[Json]:
        return (record for _, record in self.with_offsets())

    def with_offsets(self) -> Iterator[tuple[int, Json]]:
        return islice(self._scan(), self.most)

    def at(self, groups: Iterable[Iterable[int]]) -> Iterator[list[Json]]:
        with self.path.open("rb") as file:
            for offsets in groups:
                records = []
                for offset in offsets:
                    file.seek(offset)
                    record = self._record(file.readline(min(MAX_RECORD_BYTES, self.size - offset)), "A line")
                    if record is None:
                        raise BadInput(f"{self.path} was rewritten while it was being read. Try again.")
                    records.append(record)
                yield records

    def _scan(self) -> Iterator[tuple[int, Json]]:
        offset = number = 0
        with self._opened() as file:
            while line := file.readline(min(MAX_RECORD_BYTES + 1, self.size - offset)):
                number += 1
                if number > MAX_RECORDS:
                    raise _too_many(self.path)
                if len(line) > MAX_RECORD_BYTES:
                    raise _too_large(f"Line {number} of {self.path}")
                if (record := self._record(line, f"Line {number}")) is not None:
                    yield offset, record
                elif line.strip(b"\xef\xbb\xbf \t\r\n"):
                    fault = "is not a JSON object in UTF-8" if line.endswith(b"\n") else "is cut off"
                    self.warnings.add(f"Line {number} {fault}, and was skipped.")
                if (offset := offset + len(line)) > MAX_FILE_BYTES:
                    raise BadInput(f"{self.path} expands past the limit of {MAX_FILE_BYTES // 2**30} GiB.")

    def _record(self, line: bytes, where: str) -> Json | None:
        try:
            value = parse(line.decode("utf-8-sig"), f"{where} of {self.path}")
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


class _Cursor:
    """A sliding window over a JSON text. Streaming parsers refuse lone surrogates and huge integers."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self.file, self.path = file, path
        self.window, self.position, self.line = "", 0, 1

    def _extend(self) -> bool:
        # Doubling keeps the repeated attempts at one long record linear.
        more = self.file.read(max(_CHUNK, len(self.window) - self.position))
        if more:
            self.line += self.window.count("\n", 0, self.position)
            self.window, self.position = self.window[self.position :] + more, 0
        return bool(more)

    def malformed(self, position: int) -> BadInput:
        line = self.line + self.window.count("\n", 0, position)
        return BadInput(f"{self.path} is not a transcript: its JSON is invalid or cut off at line {line}.")

    def peek(self) -> str:
        while not (token := _TOKEN.search(self.window, self.position)):
            self.position = len(self.window)
            if not self._extend():
                return ""
        self.position = token.start()
        return token.group()

    def skip(self, mark: str) -> None:
        if self.peek() != mark:
            raise self.malformed(self.position)
        self.position += 1

    def value(self) -> Any:
        self.peek()
        where = f"A record in {self.path}"
        while True:
            try:
                value, end = _decode(self.window, self.position, where)
            except json.JSONDecodeError as error:
                if len(self.window) - self.position > MAX_RECORD_BYTES:
                    cut = error.msg.startswith("Unterminated") or error.pos > len(self.window) - 8
                    raise (_too_large(where) if cut else self.malformed(error.pos)) from None
                if not self._extend():
                    raise self.malformed(error.pos) from None
                continue
            if end - self.position > MAX_RECORD_BYTES:
                raise _too_large(where)
            # A number near the window's edge may go on beyond it.
            if end < len(self.window) - 2 or not self._extend():
                self.position = end
                return value

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of an array or object, for the caller to consume it."""
        self.skip(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self.skip(",")
                yield
        self.skip(closing)


def _walk(path: Path) -> Iterator[tuple[str, bool, Any]]:
    """Yields (name, False, value) for each top-level field, but (name, True, element) for arrays."""
    with path.open(encoding="utf-8-sig") as file:
        cursor = _Cursor(file, path)
        if cursor.peek() == "[":
            yield from (("", True, cursor.value()) for _ in cursor.members("[", "]"))
        else:
            for _ in cursor.members("{", "}"):
                name = str(cursor.value())
                cursor.skip(":")
                if cursor.peek() == "[":
                    yield from ((name, True, cursor.value()) for _ in cursor.members("[", "]"))
                else:
                    yield name, False, cursor.value()
        if cursor.peek():
            raise cursor.malformed(cursor.position)


@dataclass(frozen=True)
class Document:
    """A JSON file whose top-level arrays are read lazily. A file that is an array has one, named ""."""

    path: Path
    fields: Json
    first: Json
    """The first element of each array."""
    warnings: Warnings = field(default_factory=Warnings)

    def elements(self, array: str) -> Iterator[Any]:
        return (value for name, element, value in _walk(self.path) if element and name == array)


def open_document(path: Path) -> Document:
    document = Document(path, {}, {})
    for number, (name, element, value) in enumerate(_walk(path), 1):
        if number > MAX_RECORDS:
            raise _too_many(path)
        (document.first if element else document.fields).setdefault(name, value)
    return document
