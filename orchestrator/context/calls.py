"""Reads what a tool call did from its name and arguments, whichever agent's tool it was."""

import json
import re
import shlex
from dataclasses import dataclass

from orchestrator.context.tokens import utf8
from orchestrator.model.items import Call
from orchestrator.model.text import one_line

_PATH_KEYS = {"path", "paths", "filepath", "filename", "file", "notebookpath", "targetfile", "absolutepath"}
_GIST_KEYS = ("pattern", "query", "url", "description", "task")
_CHANGES = r"write|edit|create|patch|insert|replace|remove|delete|append|move|save"
_READS = r"read|view|open|\bcat\b"
_PATCHED = r"(?m)^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)$"
_TOUCHES_FILES = r">|\b(?:tee|sed|cat|head|tail|nl)\b"
_LONGEST_SCRIPT = 2000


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
    given = parsed if isinstance(parsed, dict) else {}
    fields = {re.sub(r"[_-]", "", key).lower(): value for key, value in given.items()}
    paths = [path for key in fields if key in _PATH_KEYS for path in _flat(fields[key]).split("\n") if path]
    command = _command(fields.get("command", fields.get("cmd", "")))

    name = call.name.lower()
    # An editor tool with sub-commands reads or writes, depending on which one is asked for.
    verb = command if paths and command.isidentifier() else name
    changes = bool(re.search(_CHANGES, verb))
    reads = not changes and bool(re.search(_READS, verb))
    read, changed = _shell_files(command)
    changed += [*(paths if changes else ()), *map(str.strip, re.findall(_PATCHED, text))]
    read += paths if reads else ()

    subject = [re.sub(r"^cd \S+ && ", "", command)] if command else []
    subject = (subject or [_flat(fields[key], " ") for key in _GIST_KEYS if key in fields][:1]) + paths
    if "patch" in name or (changed and "*** " in command):
        subject = changed
    todos = _todos(fields.get("todos", fields.get("plan")))
    about = " ".join(subject) or (utf8(call.arguments).decode() if text and todos is None else "")
    return Action(
        text=text,
        gist=outline(f"{call.name} {about}", 160),
        read=tuple(path for path in read if len(path) < 400),
        changed=tuple(path for path in changed if len(path) < 400),
        only_reads=reads and bool(paths),
        todos=todos,
    )


def outline(text: str, limit: int) -> str:
    """One line that is cut between words, since half a name would pass for a whole one."""
    line = one_line(text, limit)
    whole = line.rpartition(" ")[0]
    return f"{whole}…" if line.endswith("…") and len(whole) > limit // 3 else line


def _command(value: object) -> str:
    match value:
        case [str(), "-c" | "-lc", script]:
            return _flat(script)
        case _:
            return _flat(value, " ")


def _shell_files(command: str) -> tuple[list[str], list[str]]:
    """The files that a command plainly reads and writes. What a program does by itself cannot be seen."""
    read: list[str] = []
    changed: list[str] = []
    script = command.partition("\n")[0] if "<<" in command else command.replace("\n", " ; ")
    if len(script) > _LONGEST_SCRIPT or not re.search(_TOUCHES_FILES, script):
        return read, changed
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        return read, changed
    program, in_place = "", False
    for previous, word in zip([";", *words], words, strict=False):
        if previous in (";", "&&", "||", "|", "("):
            program, in_place = word, False
        elif program == "sed" and word.startswith("-i"):
            in_place = True
        elif re.fullmatch(r"[\w./~@+ -]*\w\.[A-Za-z]\w{0,9}", word):
            if previous in (">", ">>") or program == "tee" or in_place:
                changed.append(word)
            elif program in ("cat", "head", "tail", "nl", "sed"):
                read.append(word)
    return read, changed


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
