"""Reads what a tool call did from its name and arguments, whichever agent's tool it was."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.context.items import Call
from orchestrator.context.tokens import utf8

_PATH_KEYS = {"path", "paths", "filepath", "filename", "file", "notebookpath", "targetfile", "absolutepath"}
_GIST_KEYS = ("command", "cmd", "pattern", "query", "url", "description", "task")
_CHANGES = r"write|edit|create|patch|insert|replace|remove|delete|append|move|save"
_READS = r"read|view|open|\bcat\b"
_FILE = r"""['"]?([\w./~@+-]{1,200}\.[A-Za-z]\w{0,9})(?![\w./-])"""
_PATCHED = r"(?m)^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)$"
_SHELL_CHANGES = rf"(?:\s>>? ?|\btee (?:-a )?|\bsed -i[^\n|;&]{{0,200}} ){_FILE}"
_SHELL_READS = rf"\b(?:cat|head|tail|nl|sed -n) (?:[^\s|;&<>]{{1,40}} ){{0,3}}?{_FILE}"


@dataclass(frozen=True, slots=True)
class Action:
    text: str
    """Every value in the arguments, without JSON's escapes."""
    gist: str
    """The tool and what it was pointed at, on one line."""
    read: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    only_reads: bool = False
    """The tool is one that returns a file."""
    todos: tuple[str, ...] | None = None
    """The open items, if the call wrote a whole list of todos."""


def action(call: Call) -> Action:
    try:
        parsed = json.loads(call.arguments)
        text = _flat(parsed)
    except (ValueError, RecursionError):
        parsed, text = None, call.arguments
    fields = {re.sub(r"[_-]", "", key).lower(): value for key, value in _fields(parsed)}
    paths = [path for key in fields if key in _PATH_KEYS for path in _flat(fields[key]).split("\n") if path]
    command = _flat(fields.get("command", fields.get("cmd", "")), " ")

    name = call.name.lower()
    # An editor tool with sub-commands reads or writes, depending on which one is asked for.
    verb = command if paths and command.isidentifier() else name
    changes = bool(re.search(_CHANGES, verb))
    reads = not changes and bool(re.search(_READS, verb))
    script = command.partition("\n")[0] if "<<" in command else command
    changed = [*(paths if changes else ()), *re.findall(_SHELL_CHANGES, script)]
    changed += [path.strip() for path in re.findall(_PATCHED, text)]
    read = [*(paths if reads else ()), *re.findall(_SHELL_READS, script)]

    subject = [_flat(fields[key], " ") for key in _GIST_KEYS if key in fields][:1] + paths
    if "patch" in name or (changed and "*** " in command):
        subject = changed
    todos = _todos(fields.get("todos", fields.get("plan")))
    about = " ".join(subject) or (utf8(call.arguments).decode() if text and todos is None else "")
    return Action(
        text=text,
        gist=one_line(f"{call.name} {about}", 160),
        read=tuple(path for path in read if len(path) < 400),
        changed=tuple(path for path in changed if len(path) < 400),
        only_reads=reads and bool(paths),
        todos=todos,
    )


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 8].split())
    if len(line) <= limit:
        return line
    # Half a name would pass for a whole one.
    whole = line[:limit].rpartition(" ")[0]
    return (whole if len(whole) > limit // 3 else line[: limit - 1]) + "…"


def _fields(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from value.items()


def _flat(value: object, between: str = "\n") -> str:
    match value:
        case str():
            return utf8(value).decode()  # JSON can spell a lone surrogate, which the log cannot store.
        case dict():
            return _flat(list(value.values()), between)
        case list():
            return between.join(_flat(part, between) for part in value)
        case _:
            return json.dumps(value)


def _todos(value: object) -> tuple[str, ...] | None:
    if not isinstance(value, list) or not all(isinstance(todo, dict) and "status" in todo for todo in value):
        return None
    return tuple(
        f"{_flat(todo.get('content', todo.get('step', todo)), ' ')} ({_flat(todo['status'])})"
        for todo in value
        if todo["status"] not in ("completed", "done", "cancelled")
    )
