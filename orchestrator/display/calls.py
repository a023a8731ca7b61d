"""This module formats a tool call, or a todo, as one line of text."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from orchestrator.model.items import Call
from orchestrator.model.text import brief, one_line, utf8
from orchestrator.model.tools import Note

_SUBJECTS = ("cmd", "path", "url", "query", "pattern", "name")
_MARKS = {"pending": "☐", "in-progress": "◐", "completed": "☑"}


def arguments_of(call: Call) -> dict[str, Any]:
    with suppress(ValueError, TypeError, RecursionError):
        return {**json.loads(utf8(call.arguments))}
    return {}


def headline(call: Call, width: int = 100) -> str:
    """Returns the tool's name and its main argument."""
    given = arguments_of(call)
    subject = next((given[key] for key in _SUBJECTS if isinstance(given.get(key), str)), None)
    return f"{call.name} {one_line(subject, width) if subject else brief(call.arguments, width)}".strip()


def todo_lines(todos: Iterable[Note]) -> list[str]:
    return [f"{_MARKS[each.status]} {one_line(each.text, 200)}" for each in todos]
