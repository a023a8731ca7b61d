"""Reconstructs the current text of files from the reads and edits in a session's history."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from orchestrator.context.compaction.observations import (
    ErrorLocation,
    FileEdit,
    FileObservation,
    FileRead,
    UnknownEdit,
)
from orchestrator.context.shell import writes_files
from orchestrator.model.items import Ref

UNPLACED = 100_000_000
"""Text at an unknown position in its file gets line numbers that start from a multiple of this."""

_DISTINCT = 16
"""A unique line of at least this many characters identifies a position."""
_NEAR = 12
"""An edit or an error also raises the score of this many lines on each side."""
# The score for each kind of use. The longer a read is, the less each of its lines scores.
_READ, _FOUND, _EDITED, _BESIDE_EDIT, _ERROR = 1.0, 0.4, 0.7, 0.25, 1.0
_SCREEN = 60


@dataclass(slots=True)
class KnownLine:
    text: str
    ref: Ref
    """The entry that last showed it."""
    score: float = 0


@dataclass(slots=True)
class KnownFile:
    path: str
    lines: dict[int, KnownLine] = field(default_factory=dict)
    approximate: bool = False
    """Set when lines were added or removed at an unknown position."""
    doubtful: bool = False
    """Set when a command may have changed it, until it is read whole again."""
    pieces: int = 0

    def runs(self) -> Iterator[tuple[int, list[KnownLine]]]:
        """Yields each run of consecutive lines, with the number of its first line."""
        for _, run in groupby(enumerate(sorted(self.lines)), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in run]
            yield numbers[0], [self.lines[number] for number in numbers]

    def store(
        self, texts: Sequence[str], start: int | None, ref: Ref, score: float, whole: bool = False
    ) -> int:
        """Stores the lines of a read, replacing those that it outdates. Returns its first line's number."""
        matches = self._matches(texts)
        placed = [(number, at) for number, at in matches if number < UNPLACED]
        if start is None:
            votes = Counter(number - at for number, at in placed or matches).most_common(1)
            start = votes[0][0] if votes and votes[0][0] > 0 else self._new_piece()
        elif len(placed) > 2 and len(moves := {start + at - number for number, at in placed[-3:]}) == 1:
            # The same lines have new numbers, so the lines after them have moved too.
            self._shift(placed[-1][0], moves.pop())
            matches = self._matches(texts)
        earlier = {at: self.lines[number].score for number, at in matches}
        repeated = {number // UNPLACED for number, _ in matches} - {0, start // UNPLACED}
        shown = set(texts)
        if repeated:
            self.lines = {
                number: line
                for number, line in self.lines.items()
                if number // UNPLACED not in repeated or line.text not in shown
            }
        for number, _ in matches if len(matches) > 2 else ():
            self.lines.pop(number, None)
        if whole:
            self.lines, self.approximate, self.doubtful = {}, False, False
        before = 0.0
        for at, text in enumerate(texts):
            before = earlier.get(at, before)
            self.lines[start + at] = KnownLine(text, ref, score + before)
        return start

    def edit(self, change: FileEdit, ref: Ref, weight: float) -> None:
        if not change.old.strip():
            self.store(change.new.split("\n"), None, ref, _EDITED * weight)
        elif not self.replace(change, ref, weight):
            # The edit succeeded, so the file must have contained its old text.
            start = self.store(change.old.split("\n"), None, ref, 0)
            self.approximate |= start >= UNPLACED and change.old.count("\n") != change.new.count("\n")
            self.replace(change, ref, weight)

    def forget(self, only: Sequence[str] | None) -> None:
        """Drops the lines that contain one of `only`, or all."""
        kept = self.lines.items() if only is not None else ()
        self.lines = {at: line for at, line in kept if not any(part in line.text for part in only or ())}
        self.approximate |= bool(only)

    def doubt(self) -> None:
        """Drops text at unknown positions, since a later read could not be told to replace it."""
        self.lines = {number: line for number, line in self.lines.items() if number < UNPLACED}
        self.doubtful = bool(self.lines)

    def boost(self, first: int, last: int, score: float) -> None:
        for number in range(first - _NEAR, last + _NEAR + 1):
            if line := self.lines.get(number):
                line.score += score * (1 - max(0, first - number, number - last) / (_NEAR + 1))

    def replace(self, change: FileEdit, ref: Ref, weight: float) -> bool:
        done = False
        # Work backwards, so that an edit does not shift the runs that are still to do.
        for start, run in reversed(list(self.runs())):
            text = "\n".join(line.text for line in run) + "\n"
            at = text.rfind(change.old) if change.everywhere else text.find(change.old)
            while at >= 0:
                end = at + len(change.old)
                left, right = text.rfind("\n", 0, at) + 1, text.find("\n", end)
                first, count = start + text.count("\n", 0, at), text.count("\n", at, min(end, len(text) - 1))
                after = text[end:right] if right >= 0 else ""
                new = text[left:at] + change.new + after
                texts = (new if right >= 0 else new.removesuffix("\n")).split("\n")
                self._splice(first, count + 1, texts, ref, weight)
                done, text = True, text[:left] + new + (text[right:] if right >= 0 else "")
                at = text.rfind(change.old, 0, at) if change.everywhere else -1
        return done

    def _splice(self, first: int, count: int, texts: Sequence[str], ref: Ref, weight: float) -> None:
        old = [self.lines.pop(number, None) for number in range(first, first + count)]
        score = max(line.score if line else 0 for line in old) / 2 + _EDITED * weight * _share(len(texts))
        self._shift(first + count, len(texts) - count)
        self.lines.update((first + at, KnownLine(text, ref, score)) for at, text in enumerate(texts))
        self.boost(first, first + len(texts) - 1, _BESIDE_EDIT * weight)

    def _shift(self, first: int, by: int) -> None:
        if by:
            moved = [
                number for number in self.lines if number >= first and number // UNPLACED == first // UNPLACED
            ]
            self.lines.update({number + by: self.lines.pop(number) for number in moved})

    def _matches(self, texts: Sequence[str]) -> list[tuple[int, int]]:
        """Returns (line number, index in `texts`) for each known line that matches one of them uniquely."""
        counts = Counter(texts)
        places = {text: at for at, text in enumerate(texts) if counts[text] == 1}
        same = [(number, line.text) for number, line in self.lines.items() if line.text in places]
        known = Counter((number < UNPLACED, text) for number, text in same)
        return sorted(
            (number, places[text])
            for number, text in same
            if known[number < UNPLACED, text] == 1 and len(text.strip()) >= _DISTINCT
        )

    def _new_piece(self) -> int:
        self.pieces += 1
        return self.pieces * UNPLACED + UNPLACED // 2


def _share(lines: int) -> float:
    return float((1 + lines / _SCREEN) ** -0.7)


class KnownFiles:
    def __init__(self) -> None:
        self.files: dict[str, KnownFile] = {}
        self._by_name: dict[str, list[KnownFile]] = {}
        self._outputs: list[KnownFile] = []

    def apply(self, observation: FileObservation, ref: Ref, weight: float) -> None:
        """`weight` is lower for older observations."""
        file = self._file(observation.path)
        match observation:
            case FileRead(lines=lines):
                score = weight * (_FOUND if observation.found else _READ) * _share(len(lines))
                file.store(lines, observation.start, ref, score, observation.whole)
            case FileEdit():
                file.edit(observation, ref, weight)
                for output in self._outputs:
                    output.replace(observation, ref, weight)
            case UnknownEdit(only=only):
                name = posixpath.basename(file.path)
                for outdated in (file, *(output for output in self._outputs if name in output.path)):
                    outdated.forget(only)
            case ErrorLocation(line=line):
                file.boost(line, line, _ERROR * weight)

    def ran(self, script: str, command: str) -> None:
        """Accounts for a script file: the files that it names are outdated, if it is known to write any."""
        own = self._file(script)
        source = "\n".join(line.text for line in own.lines.values())
        if source and not writes_files(source):
            return
        others = [file for file in self.files.values() if file is not own]
        named = [file for file in others if posixpath.basename(file.path) in f"{command}\n{source}"]
        for file in named if source else ():
            file.forget(None)
        # One that writes, and names no file, may have searched for them.
        for file in named or (others if source else ()):
            file.doubt()

    def _file(self, path: str) -> KnownFile:
        """Finds or adds a file. A relative path matches the one known path that ends in it."""
        if path.startswith("$ "):
            if path not in self.files:
                self._outputs.append(self.files.setdefault(path, KnownFile(path)))
            return self.files[path]
        path = posixpath.normpath(path)
        same_name = self._by_name.setdefault(posixpath.basename(path), [])
        same = [file for file in same_name if file.path == path] or [
            file
            for file in same_name
            if (file.path.startswith("/") and file.path.endswith(f"/{path}"))
            or (path.startswith("/") and path.endswith(f"/{file.path}"))
        ]
        if len(same) == 1:
            same[0].path = max(same[0].path, path, key=len)
            return same[0]
        same_name.append(self.files.setdefault(path, KnownFile(path)))
        return same_name[-1]
