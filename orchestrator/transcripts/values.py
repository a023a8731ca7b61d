"""Reads typed values from untrusted JSON, treating a value of the wrong type as empty."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from orchestrator.model.text import fix_surrogates, one_line, utf8, visible

Json = dict[str, Any]

MAX_WARNINGS = 40
_YEAR_3000 = 32_503_680_000


def text(value: object) -> str:
    return fix_surrogates(value) if isinstance(value, str) else ""


def fields(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: object) -> list[Json]:
    return [fields(each) for each in listed(value)]


def count(value: object) -> int:
    """Tools that rewrite JSON may turn 10 into 10.0 or "10"."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**40 else 0


def money(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e9 else None


def json_text(value: object) -> str:
    return text(json.dumps(value, ensure_ascii=False))


def timestamp(value: object) -> float | None:
    """Converts a number or an ISO time to seconds since 1970. A time with no zone is UTC."""
    if isinstance(value, str):
        try:
            when = datetime.fromisoformat(value)
        except ValueError:
            return None
        value = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    return float(value) if isinstance(value, int | float) and 0 < value < _YEAR_3000 else None


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def digest(*parts: str) -> str:
    return hashlib.sha256(utf8("\0".join(parts))).hexdigest()[:16]


def headline(value: str, width: int = 80) -> str:
    """Returns the start of a text on one line, safe to print in a terminal."""
    return one_line(visible(value.lstrip()[: width * 8]), width)


class Warnings(list[str]):
    """What a reader tells the user about a file."""

    def add(self, warning: str) -> None:
        """Adds a warning once, however often the file is read, up to `MAX_WARNINGS`."""
        if len(self) >= MAX_WARNINGS:
            warning = "There are more warnings than these."
        if warning not in self:
            self.append(warning)

    def unknown(self, what: str, name: object) -> None:
        self.add(f"Skipped every {what} of unknown type '{headline(text(name), 40)}'.")
