"""Finds the paths and identifiers in a history, and ranks them by how likely the work is to need them.

They are what a summary most often drops or misspells, and what an agent cannot guess.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.context.calls import action
from orchestrator.context.items import Entry, Reply

_WORD = r"(?:https?://)?[\w@~./+-]{3,}"
_EXTENSIONS = (
    "c|cc|cfg|conf|cpp|cs|css|csv|dart|env|ex|exs|go|gradle|h|hpp|html|ini|ipynb|java|jpeg|jpg|js|json|jsonl|"
    "jsx|kt|lock|log|lua|md|mjs|mod|pdf|php|png|proto|py|rb|rs|rst|scala|scss|sh|sql|svelte|svg|swift|tex|tf|"
    "toml|ts|tsv|tsx|txt|vue|xml|yaml|yml|zig|zip"
)
_PATH = rf"[\w@~.+-]\.(?:{_EXTENSIONS})$|/.*[^\W\d].*/|^[.~]*/[\w.]*[^\W\d]|^[\w@.-]+/[\w-]*[_.-][^\W\d]"
_IDENTIFIER = r"[^\W_]_+[^\W_]|^_+[A-Za-z]|[a-z][A-Z]|[A-Z]{2}[a-z]{2}|[A-Za-z]\d|\d[A-Za-z]{2}|\d[A-Z]"
_WEAK = r"^[A-Za-z@]+(?:[-/][A-Za-z]+)+$|^[A-Z]{4,}$|^\d{5,}$|^[A-Z][a-z]{3,}$"
_LONGEST = 160


@dataclass(frozen=True, slots=True)
class Name:
    text: str
    is_path: bool
    weak: bool = False
    """It may be an ordinary word, such as `well-known` or `Container`."""


class Finder:
    """Reads each word and each item once."""

    def __init__(self) -> None:
        self._words: dict[str, tuple[str, ...]] = {}
        self._items: dict[int, tuple[object, list[str]]] = {}
        self.names: dict[str, Name] = {}

    def in_text(self, text: str) -> list[str]:
        known = self._words
        found: list[str] = []
        for word in dict.fromkeys(re.findall(_WORD, text)):
            names = known.get(word)
            if names is None:
                names = known[word] = tuple(self._split(word))
            found += names
        return list(dict.fromkeys(found))

    def in_entry(self, entry: Entry) -> list[str]:
        item = entry.item
        if id(item) not in self._items:
            calls = [action(call).text for call in item.calls] if isinstance(item, Reply) else []
            self._items[id(item)] = item, self.in_text("\n".join([item.text, *calls]))
        return self._items[id(item)][1]

    def implied(self, names: Iterable[str]) -> set[str]:
        """The names, and those that can be read off them, such as the folders and the file of a path."""
        known = set(names)
        for name in [name for name in known if "/" in name or "." in name]:
            steps = name.split("/")
            for at in range(len(steps)):
                known.update((steps[at], "/".join(steps[at:]), "/".join(steps[:at])))
            known.update(steps[-1].split("."))
        return known

    def _split(self, word: str) -> Iterable[str]:
        word = word.rstrip("./+-@~").lstrip("+-")
        if not 3 <= len(word) <= _LONGEST:
            return
        if re.search(_PATH, word):
            self.names[word] = Name(word, is_path=True)
            yield word
            return
        for part in re.split(r"[.+~]", word):
            if len(part) < 4:
                continue
            strong = re.search(_IDENTIFIER, part)
            # Scripts without spaces run whole sentences together, and those are not names.
            if (strong or re.search(_WEAK, part)) and (part.isascii() or "_" in part) and len(part) <= 80:
                self.names[part] = Name(part, is_path=False, weak=not strong)
                yield part
