"""Reconstructs the current text of files from the reads and edits in a session's history."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from orchestrator.context.compaction.sightings import Blamed, Edited, Outdated, Seen, Sighting
from orchestrator.model.items import Ref

ADRIFT = 100_000_000
"""Text at an unknown position in its file gets line numbers that start from a multiple of this."""

_DISTINCT = 16
"""A unique line of at least this many characters identifies a position."""
_NEAR = 12
"""An edit or an error also raises the score of this many lines on each side."""
# The score for each kind of use. The longer a read is, the less each of its lines scores.
_READ, _FOUND, _EDITED, _BESIDE_EDIT, _BLAMED = 1.0, 0.4, 0.7, 0.25, 1.0
_SCREEN = 60


@dataclass(slots=True)
class Line:
    text: str
    ref: Ref
    """The entry that last showed it."""
    heat: float = 0


@dataclass(slots=True)
class File:
    path: str
    lines: dict[int, Line] = field(default_factory=dict)
    drifted: bool = False
    """Whether lines were added or removed at an unknown position, which makes the numbers approximate."""
    pieces: int = 0

    def runs(self) -> Iterator[tuple[int, list[Line]]]:
        """Yields each run of consecutive lines, with the number of its first line."""
        for _, run in groupby(enumerate(sorted(self.lines)), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in run]
            yield numbers[0], [self.lines[number] for number in numbers]

    def see(self, texts: Sequence[str], start: int | None, ref: Ref, heat: float, whole: bool = False) -> int:
        """Stores the lines of a read, replacing those that it outdates. Returns its first line's number."""
        twins = self._twins(texts)
        placed = [(number, at) for number, at in twins if number < ADRIFT]
        if start is None:
            votes = Counter(number - at for number, at in placed or twins).most_common(1)
            start = votes[0][0] if votes and votes[0][0] > 0 else self._new_piece()
        elif len(placed) > 2 and len(moves := {start + at - number for number, at in placed[-3:]}) == 1:
            # The same lines have new numbers, so the lines after them have moved too.
            self._shift(placed[-1][0], moves.pop())
            twins = self._twins(texts)
        earlier = {at: self.lines[number].heat for number, at in twins}
        repeated = {number // ADRIFT for number, _ in twins} - {0, start // ADRIFT}
        shown = set(texts)
        if repeated:
            self.lines = {
                number: line
                for number, line in self.lines.items()
                if number // ADRIFT not in repeated or line.text not in shown
            }
        for number, _ in twins if len(twins) > 2 else ():
            self.lines.pop(number, None)
        if whole:
            self.lines, self.drifted = {}, False
        before = 0.0
        for at, text in enumerate(texts):
            before = earlier.get(at, before)
            self.lines[start + at] = Line(text, ref, heat + before)
        return start

    def edit(self, change: Edited, ref: Ref, weight: float) -> None:
        if not change.old.strip():
            self.see(change.new.split("\n"), None, ref, _EDITED * weight)
        elif not self.replace(change, ref, weight):
            # The edit succeeded, so the file must have contained its old text.
            start = self.see(change.old.split("\n"), None, ref, 0)
            self.drifted |= start >= ADRIFT and change.old.count("\n") != change.new.count("\n")
            self.replace(change, ref, weight)

    def warm(self, first: int, last: int, heat: float) -> None:
        for number in range(first - _NEAR, last + _NEAR + 1):
            if line := self.lines.get(number):
                line.heat += heat * (1 - max(0, first - number, number - last) / (_NEAR + 1))

    def replace(self, change: Edited, ref: Ref, weight: float) -> bool:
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
        heat = max(line.heat if line else 0 for line in old) / 2 + _EDITED * weight * _share(len(texts))
        self._shift(first + count, len(texts) - count)
        self.lines.update((first + at, Line(text, ref, heat)) for at, text in enumerate(texts))
        self.warm(first, first + len(texts) - 1, _BESIDE_EDIT * weight)

    def _shift(self, first: int, by: int) -> None:
        if by:
            moved = [
                number for number in self.lines if number >= first and number // ADRIFT == first // ADRIFT
            ]
            self.lines.update({number + by: self.lines.pop(number) for number in moved})

    def _twins(self, texts: Sequence[str]) -> list[tuple[int, int]]:
        """Returns (line number, index in `texts`) for each known line that matches one of them uniquely."""
        counts = Counter(texts)
        places = {text: at for at, text in enumerate(texts) if counts[text] == 1}
        same = [(number, line.text) for number, line in self.lines.items() if line.text in places]
        known = Counter((number < ADRIFT, text) for number, text in same)
        return sorted(
            (number, places[text])
            for number, text in same
            if known[number < ADRIFT, text] == 1 and len(text.strip()) >= _DISTINCT
        )

    def _new_piece(self) -> int:
        self.pieces += 1
        return self.pieces * ADRIFT + ADRIFT // 2


def _share(lines: int) -> float:
    return float((1 + lines / _SCREEN) ** -0.7)


class KnownFiles:
    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self._by_name: dict[str, list[File]] = {}
        self._outputs: list[File] = []

    def take(self, sighting: Sighting, ref: Ref, weight: float) -> None:
        """Applies an observation. `weight` is lower for older ones."""
        file = self._file(sighting.path)
        match sighting:
            case Seen(lines=lines):
                heat = weight * (_FOUND if sighting.found else _READ) * _share(len(lines))
                file.see(lines, sighting.start, ref, heat, sighting.whole)
            case Edited():
                file.edit(sighting, ref, weight)
                for output in self._outputs:
                    output.replace(sighting, ref, weight)
            case Outdated():
                name = posixpath.basename(file.path)
                for outdated in (file, *(output for output in self._outputs if name in output.path)):
                    outdated.lines.clear()
            case Blamed(line=line):
                file.warm(line, line, _BLAMED * weight)

    def _file(self, path: str) -> File:
        """Finds or adds a file. A relative path means the known file whose path ends in it, if there is only
        one."""
        if path.startswith("$ "):
            if path not in self.files:
                self._outputs.append(self.files.setdefault(path, File(path)))
            return self.files[path]
        path = posixpath.normpath(path)
        namesakes = self._by_name.setdefault(posixpath.basename(path), [])
        same = [file for file in namesakes if file.path == path] or [
            file
            for file in namesakes
            if (file.path.startswith("/") and file.path.endswith(f"/{path}"))
            or (path.startswith("/") and path.endswith(f"/{file.path}"))
        ]
        if len(same) == 1:
            same[0].path = max(same[0].path, path, key=len)
            return same[0]
        namesakes.append(self.files.setdefault(path, File(path)))
        return namesakes[-1]
