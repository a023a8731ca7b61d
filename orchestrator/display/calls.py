"""Tool calls as people follow them: a line for each, its edits as a diff, and todos as a list."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from orchestrator.display.approvals import Line
from orchestrator.model.items import Call
from orchestrator.model.text import brief, one_line, utf8
from orchestrator.model.tools import Note

_SUBJECTS = ("cmd", "path", "url", "query", "pattern", "name")
_DIFFED_LINES = 2000
_MARKS = {"pending": "☐", "in-progress": "◐", "completed": "☑"}


def arguments_of(call: Call) -> dict[str, Any]:
    with suppress(ValueError, TypeError, RecursionError):
        return {**json.loads(utf8(call.arguments))}
    return {}


def headline(call: Call, width: int = 100) -> str:
    """The tool, and what it is called on."""
    given = arguments_of(call)
    subject = next((given[key] for key in _SUBJECTS if isinstance(given.get(key), str)), None)
    return f"{call.name} {one_line(subject, width) if subject else brief(call.arguments, width)}".strip()


def edits_in(call: Call) -> list[tuple[str | None, str]]:
    """Each old text, or None for a whole file, with the new one."""
    given = arguments_of(call)
    if call.name == "write_file" and isinstance(given.get("content"), str):
        return [(None, given["content"])]
    edits = given.get("edits") if call.name == "edit_file" else None
    pairs = (
        [(it.get("oldText"), it.get("newText")) for it in edits if isinstance(it, dict)]
        if isinstance(edits, list)
        else []
    )
    return [(old, new) for old, new in pairs if isinstance(old, str) and isinstance(new, str)]


def diff_lines(call: Call) -> Iterator[Line]:
    for number, (old, new) in enumerate(edits_in(call)):
        if number:
            yield "⋯", "context"
        before, after = ((text or "").splitlines()[:_DIFFED_LINES] for text in (old, new))
        for line in list(difflib.unified_diff(before, after, n=2, lineterm=""))[3:]:
            yield (
                ("⋯", "context")
                if line[:2] == "@@"
                else (line, "added" if line[0] == "+" else "removed" if line[0] == "-" else "context")
            )


def todos_after(known: dict[str, Note], note: Note) -> list[Note]:
    """Puts the note in `known`, and returns the list as it then stands."""
    known[note.key] = note
    return [each for each in known.values() if each.status != "deleted"]


def todo_lines(todos: Iterable[Note]) -> list[str]:
    return [f"{_MARKS[each.status]} {one_line(each.text, 200)}" for each in todos if each.status != "deleted"]
