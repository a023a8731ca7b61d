"""Finds the file paths and code identifiers in a conversation, so that a briefing can list them.

A summary often drops or misspells them, and an agent cannot guess them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.context.calls import COLOURS, CallInfo, action
from orchestrator.model.items import Call, Entry, Reply

_WORD = r"[\w@~./+-]{3,}(?:://[\w@~./+-]+)?"
_DECLARATIONS = ("class", "interface", "struct", "enum", "extends")
"""A type with a one-word name looks like any capitalised word, except where it is declared."""
_QUANTITY = r"\d+(?:[a-z]{1,4}|[AP]M|[KMGT]i?B?)|[a-zA-Z]-[a-zA-Z0-9-]{1,8}"
_EXTENSIONS = (
    "c|cc|cfg|conf|cpp|cs|css|csv|dart|env|ex|exs|go|gradle|h|hpp|html|ini|ipynb|java|jpeg|jpg|js|json|jsonl|"
    "jsx|kt|lock|log|lua|md|mjs|mod|pdf|php|png|proto|py|rb|rs|rst|scala|scss|sh|sql|svelte|svg|swift|tex|tf|"
    "toml|ts|tsv|tsx|txt|vue|xml|yaml|yml|zig|zip"
)
_PATH = rf"[\w@~.+-]\.(?:{_EXTENSIONS})$|/.*[^\W\d].*/|^[.~]+/[\w.]*[^\W\d]|^[\w@.-]+/[\w-]*[_.-][^\W\d]"
_IDENTIFIER = r"[^\W_]_+[^\W_]|^_+[A-Za-z]|[a-z][A-Z]|[A-Z]{2}[a-z]{2}|[A-Za-z]\d|\d[A-Za-z]{2}|\d[A-Z]"
_WEAK = r"^[A-Za-z@]*(?:[-/][A-Za-z]+)+$|^[A-Z]{4,}$|^\d{5,}$"
_HASH = r"[0-9a-fA-F/-]{6,}"
_PROSE = r"[A-Za-z]+(?:/[A-Za-z]+)+"
_NOISE = r"(?:\d+[A-Za-z]+\W*){4}|^[\d_:TZ/-]+$"
"""Matches keys, hashes and timestamps."""
_MAX_LENGTH = 160


@dataclass(frozen=True, slots=True)
class Name:
    is_path: bool
    weak: bool = False
    """Whether it may be an ordinary word, such as `well-known`, or a hash that nobody will type."""


class NameFinder:
    """Caches the names found in each word, text and call."""

    def __init__(self) -> None:
        self._words: dict[str, tuple[str, ...]] = {}
        self._texts: dict[str, list[str]] = {}
        self._actions: dict[tuple[str, str], CallInfo] = {}
        self.names: dict[str, Name] = {}

    def action(self, call: Call) -> CallInfo:
        key = call.name, call.arguments
        if key not in self._actions:
            self._actions[key] = action(call)
        return self._actions[key]

    def texts(self, entry: Entry) -> list[str]:
        calls = entry.item.calls if isinstance(entry.item, Reply) else []
        return [entry.item.text, *(self.action(call).text for call in calls)]

    def in_entry(self, entry: Entry) -> list[str]:
        return [name for text in self.texts(entry) for name in self.in_text(text)]

    def in_text(self, text: str) -> list[str]:
        if text not in self._texts:
            self._texts[text] = list(dict.fromkeys(self._search(re.sub(COLOURS, "", text))))
        return self._texts[text]

    def _search(self, text: str) -> list[str]:
        found: list[str] = []
        for keyword in _DECLARATIONS:
            if keyword in text:
                found += re.findall(keyword + r" ([A-Z][a-z]{2,40})\b", text)
        self.names.update(dict.fromkeys(found, Name(is_path=False)))
        # Neither an escaped line break nor the slash of a closing tag belongs to the next word.
        for word in dict.fromkeys(re.findall(_WORD, text.replace("\\n", " ").replace("</", " "))):
            names = self._words.get(word)
            if names is None:
                names = self._words[word] = tuple(self._split(word))
            found += names
        return found

    def implied(self, names: Iterable[str]) -> set[str]:
        """Returns the names plus those that they contain, such as the folders and the file name of a path."""
        known = set(names)
        for name in [name for name in known if "/" in name or "." in name]:
            steps = name.split("/")
            for at in range(len(steps)):
                known.update((steps[at], "/".join(steps[at:]), "/".join(steps[:at])))
            known.update(steps[-1].split("."))
        return known

    def _split(self, word: str) -> Iterable[str]:
        word = word.rstrip("./+-@~").lstrip("+-")
        if not 3 <= len(word) <= _MAX_LENGTH:
            return
        if re.search(_PATH, word):
            self.names[word] = Name(
                is_path=True, weak=bool(re.fullmatch(_PROSE, word) or re.search(_NOISE, word))
            )
            yield word
            return
        for part in re.split(r"[.+~]", word):
            if len(part) < 4 or re.fullmatch(_QUANTITY, part):
                continue
            strong = re.search(_IDENTIFIER, part)
            # Languages written without spaces run whole sentences together, and those are not names.
            if (strong or re.search(_WEAK, part)) and (part.isascii() or "_" in part) and len(part) <= 80:
                weak = not strong or bool(re.fullmatch(_HASH, part) or re.search(_NOISE, part))
                self.names[part] = Name(is_path=False, weak=weak)
                yield part
