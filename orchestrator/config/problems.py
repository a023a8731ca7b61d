"""Collects a configuration file's errors and warnings, and suggests fixes for misspelt words."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NoReturn

from orchestrator.model.errors import BadInput

KeyPath = tuple[str | int, ...]

MAX_PROBLEMS = 100


class Problems:
    def __init__(self, file: str) -> None:
        self.file = file
        # Keyed by message, because a definition that is used twice is read twice.
        self._errors: dict[str, int] = {}
        self._warnings: dict[str, int] = {}
        self.copied = 0
        """The total size of the definitions that references have copied so far."""

    def error(self, line: int, path: KeyPath, message: str) -> None:
        self._errors[self._format(line, path, message)] = line
        if len(self._errors) >= MAX_PROBLEMS:
            self._raise(f"Stopped after {MAX_PROBLEMS} problems.")

    def warn(self, line: int, path: KeyPath, message: str) -> None:
        if not self.enough_warnings:
            self._warnings[self._format(line, path, message)] = line

    @property
    def enough_warnings(self) -> bool:
        return len(self._warnings) >= MAX_PROBLEMS

    def stop(self, line: int, message: str) -> NoReturn:
        """Reports an error after which the file cannot be read."""
        self.error(line, (), message)
        self._raise()

    def _raise(self, *more: str) -> NoReturn:
        raise BadInput("\n".join([*_in_order(self._errors), *more])) from None

    def finish(self) -> tuple[str, ...]:
        """Raises the errors if there are any, and otherwise returns the warnings."""
        if self._errors:
            self._raise()
        more = [f"{self.file}: only the first {MAX_PROBLEMS} warnings are shown."] * self.enough_warnings
        return (*_in_order(self._warnings), *more)

    def _format(self, line: int, path: KeyPath, message: str) -> str:
        """Line 0 is the command line."""
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{_shown(key)}" for key in path)
        place = f"{self.file}:{line}" if line else ""
        return ": ".join(part for part in (place, keys.removeprefix("."), message) if part)


def _in_order(messages: dict[str, int]) -> tuple[str, ...]:
    return tuple(sorted(messages, key=messages.__getitem__))


def _shown(text: str) -> str:
    """Shortens and escapes text from the file for one line of a terminal."""
    short = text if len(text) <= 60 else text[:59] + "…"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in short)


def quoted(text: str) -> str:
    return f"`{_shown(text)}`"


def paste_damage(line: str) -> str | None:
    """Returns the fix for a line that copying and pasting has damaged, often invisibly."""
    if line.lstrip("\ufeff").startswith("```"):
        return "Remove the Markdown fence (```) around the text."
    if odd := next((char for char in line if not char.isprintable() and char not in "\t\r\n\ufeff"), None):
        return f"The line holds the invisible character U+{ord(odd):04X}. Retype it with plain spaces."
    return None


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    names = {name.casefold()[:60]: name for name in islice(known, 200)}
    close = get_close_matches(word.casefold()[:60], names, n=1, cutoff=cutoff)
    return names[close[0]] if close else None


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Suggests the nearest known word, else `otherwise`, else lists the choices."""
    names = list(islice(known, 200))
    if close := nearest(word, names):
        return f"Did you mean {quoted(close)}?"
    if otherwise or not names:
        return otherwise or "Remove it."
    more = ", …" if len(names) > 12 else "."
    return f"Use one of: {', '.join(_shown(name) for name in names[:12])}{more}"
