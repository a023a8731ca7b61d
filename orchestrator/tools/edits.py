"""Replaces text in a file's content for `edit_file`, keeping its line endings."""

import difflib
import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque

from orchestrator.tools.tool import ToolError

_SHOWN_LINES = 30
_SHOWN_WIDTH = 300
_PLACES = 10
_WORD = re.compile(r"\w+|\S")


class NoMatch(ToolError):
    def __init__(self, text: str, old: str) -> None:
        super().__init__("oldText is not in the file. Copy it exactly, with its indentation.")
        self.text, self.old = text, old


def replaced(text: str, old: str, new: str, *, everywhere: bool) -> tuple[str, list[int]]:
    """Returns the new text, and the offset in the old text of each replacement."""
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    if not old:
        raise ToolError("oldText is empty.")
    starts = [match.start() for match in re.finditer(re.escape(old), plain)]
    if not starts:
        raise NoMatch(plain, old)
    if not everywhere and plain.find(old, starts[0] + 1) >= 0:
        lines = ", ".join(dict.fromkeys(str(plain.count("\n", 0, start) + 1) for start in starts[:_PLACES]))
        raise ToolError(
            f"oldText occurs more than once, at line {lines}{', …' * (len(starts) > _PLACES)}. "
            "Add nearby lines to make it unique, or set replace_all."
        )
    folds = [match.start() - count for count, match in enumerate(re.finditer("\r\n", text))]
    usual, pieces, places, done = _uses_crlf(text), [], [], 0
    for found in starts:
        start, end = (position + bisect_left(folds, position) for position in (found, found + len(old)))
        crlf = _uses_crlf(text[start:end]) if "\n" in old else usual
        pieces += [text[done:start], new.replace("\n", "\r\n") if crlf else new]
        places.append(start)
        done = end
    return "".join([*pieces, text[done:]]), places


def with_line_ends(content: str, old: str) -> str:
    """Unchanged lines keep their ending, and new lines get the file's usual one."""
    if "\r\n" not in old:
        return content
    if content == old.replace("\r\n", "\n"):
        return old
    endings: dict[str, deque[str]] = defaultdict(deque)
    for line in old.split("\n")[:-1]:
        endings[line.removesuffix("\r")].append("\r\n" if line.endswith("\r") else "\n")
    usual = "\r\n" if _uses_crlf(old) else "\n"
    *lines, last = content.replace("\r\n", "\n").split("\n")
    return "".join(line + (endings[line].popleft() if endings.get(line) else usual) for line in lines) + last


def _uses_crlf(text: str) -> bool:
    return 2 * text.count("\r\n") > text.count("\n")


def numbered(lines: list[str], first: int) -> str:
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, first))


def nearest(text: str, old: str) -> str:
    """Returns the numbered lines most similar to `old`, or nothing if none is close."""
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    # Each line that shares rare words with a wanted one votes for the place where the passage would begin.
    offsets: dict[str, list[int]] = defaultdict(list)
    for offset, line in enumerate(wanted[:_SHOWN_LINES]):
        for word in set(_WORD.findall(line[:_SHOWN_WIDTH].casefold())):
            offsets[word].append(offset)
    holders: dict[str, list[int]] = defaultdict(list)
    for number, line in enumerate(lines):
        for word in offsets.keys() & _WORD.findall(line[:_SHOWN_WIDTH].casefold()):
            holders[word].append(number)
    votes = Counter[int]()
    for word, numbers in holders.items():
        for number in numbers[:1_000]:
            for offset in offsets[word]:
                votes[max(number - offset, 0)] += 1_000_000 // len(numbers)
    starts = [start for start, _ in votes.most_common(_PLACES)] or list(range(min(len(lines), 1_000)))

    def passage(start: int) -> list[str]:
        return [line[:_SHOWN_WIDTH] for line in lines[start : start + min(len(wanted), _SHOWN_LINES)]]

    def likeness(start: int) -> float:
        a, b = (" ".join(" ".join(part).split()).casefold()[:1_000] for part in (passage(start), wanted))
        return difflib.SequenceMatcher(None, a, b, autojunk=False).ratio()

    best = max(starts, key=likeness)
    if not votes and likeness(best) < 0.6:
        return ""
    return numbered(passage(best), best + 1) if likeness(best) >= 0.3 else ""
