"""Finds long pieces of random secrets, which programs print when they shorten a value."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

_PIECE = 12
"""Characters. A shorter piece says little, and may occur by chance."""
_PROBE = 8
_STRIDE = _PIECE - _PROBE + 1
"""Every piece holds a probe that starts at a multiple of this."""
_LEAST_RANDOM = 8
"""How many of a piece's characters must be outside words."""
_LONGEST = 4096

_RUN = re.compile(rf"\S{{{_PIECE},}}")
_WORDS = re.compile(
    r"(?<![A-Za-z\d])(?:(?:[A-Z]?[a-z]{3,12}+|[A-Z]{3,12}+){1,5}+|\d{1,3}+(?:\.\d{1,3}+){3}(?::\d{1,5}+)?)"
    r"(?![A-Za-z\d])|[-_./:@\s]"
)
_CHANGE = re.compile(r"(?=[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z](?![a-z]{3}))")


def is_random(value: str) -> bool:
    """Whether it often changes between letters and digits, or between cases outside words."""
    return len(value) > _PIECE and len(_CHANGE.findall(value)) >= 4


def _pieces_of(secret: str) -> Iterator[str]:
    """Leaves out what others share, such as `django-insecure-`, a host or `0123456789ab`."""
    blanked = _WORDS.sub(lambda it: " " * len(it[0]), secret)
    in_order = [0 <= ord(b) - ord(a) <= 1 for a, b in pairwise(secret)]
    for at in range(len(secret) - _PIECE + 1):
        end = at + _PIECE
        if (
            _PIECE - blanked.count(" ", at, end) >= _LEAST_RANDOM
            and sum(in_order[at : end - 1]) < _PIECE // 2
        ):
            yield secret[at:end]


class Pieces:
    """Redacts in time that grows with the text's length, however many secrets there are."""

    def __init__(self, marks: Mapping[str, str]) -> None:
        random = {it[:_LONGEST]: mark for it, mark in marks.items() if is_random(it)}
        self._marks = {piece: mark for it, mark in random.items() for piece in _pieces_of(it)}
        self._probes = {piece[at : at + _PROBE] for piece in self._marks for at in range(_STRIDE)}

    def scrub(self, text: str) -> str:
        return _RUN.sub(self._scrub_run, text) if self._marks else text

    def _scrub_run(self, match: re.Match[str]) -> str:
        run, probes, parts, done = match[0], self._probes, list[str](), 0
        for hit in [at for at in range(0, len(run), _STRIDE) if run[at : at + _PROBE] in probes]:
            for at in range(max(0, hit - _STRIDE + 1), hit + 1):
                if mark := self._marks.get(run[at : at + _PIECE]):
                    parts += [run[done:at], mark] if at >= done else []
                    done = at + _PIECE
        return "".join([*parts, run[done:]])
