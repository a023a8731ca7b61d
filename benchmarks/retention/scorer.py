"""Judges what a context still holds. It works on plain text and imports nothing from Segue."""

import json
import re
from collections.abc import Iterable, Iterator

_PATH = re.compile(
    r"(?<![\w./-])(?:[\w.-]*/)*[\w-][\w.-]*\.[A-Za-z]{1,5}(?![\w(])|(?<![\w./-])[\w.-]*(?:/[\w.-]+){2,}"
)
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{3,}")
_COMPOUND = re.compile(r"[A-Za-z0-9]_[A-Za-z0-9]|[a-z][A-Z]|[A-Za-z][0-9]")
_WRITERS = ("edit", "multiedit", "write", "create", "write_file", "edit_file")
_QUOTED_LINE = 25
_SHORT_REPLY = 60


def strings(arguments: str) -> str:
    """The values of a call's arguments. The keys belong to the tool, not to the work."""

    def walk(value: object) -> Iterator[str]:
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list):
            for part in value:
                yield from walk(part)
        else:
            yield str(value)

    try:
        return "\n".join(walk(json.loads(arguments)))
    except ValueError:
        return arguments


def names(text: str) -> set[str]:
    """Paths and file names, and identifiers that no dictionary has: snake_case, camelCase, with digits."""
    paths = {path.rstrip(".") for path in _PATH.findall(text) if _is_path(path)}
    return paths | {word for word in _WORD.findall(text) if _COMPOUND.search(word)}


def _is_path(candidate: str) -> bool:
    # Without a folder, `this.items` and `notes.txt` differ only in what follows the dot.
    return "/" in candidate or bool(
        re.search(r"\.(?:py|[jt]sx?|json|md|txt|ya?ml|toml|html|css|sh|go|rs)$", candidate)
    )


def present(wanted: Iterable[str], text: str) -> set[str]:
    """Those that stand in the text exactly, and not as a part of a longer word."""
    return {name for name in wanted if _stands_in(name, text)}


def _stands_in(name: str, text: str) -> bool:
    at = text.find(name)
    while at >= 0:
        before, after = text[max(at - 1, 0) : at], text[at + len(name) : at + len(name) + 1]
        if not re.search(r"\w", after + (before if name[0] not in "./" else "")):
            return True
        at = text.find(name, at + 1)
    return False


def changed_files(tool: str, arguments: str) -> set[str]:
    patched = set(re.findall(r"\*\*\* (?:Add|Update) File: (\S+)", strings(arguments)))
    if tool.lower() not in _WRITERS:
        return patched
    return patched | set(re.findall(r'"(?:file_path|path|filename)":\s*"([^"\\]+)"', arguments)[:1])


def named(paths: Iterable[str], text: str) -> set[str]:
    """Those that stand in the text whole, or as a folder that is given once and the rest of the path."""
    folders = {"", *re.findall(r"(?<!\S)/\S+/(?!\S)", text)}
    return {
        path
        for path in paths
        if present((path.removeprefix(folder) for folder in folders if path.startswith(folder)), text)
    }


def quoted_lines(arguments: str) -> set[str]:
    """The longer lines that an edit has to quote: its old text, or a patch's context and removals."""
    lines: list[str] = []
    for found in re.finditer(r'(?i)"old_?(?:string|text|str)":\s*("(?:[^"\\]|\\.)*")', arguments):
        lines += json.loads(found[1], strict=False).splitlines()
    patch = strings(arguments).partition("*** Update File:")[2]
    lines += [line[1:] for line in patch.splitlines() if line.startswith((" ", "-"))]
    return {line.strip() for line in lines if len(line.strip()) >= _QUOTED_LINE}


def question(said: str, reply: str) -> str | None:
    """The last line of `said` that asks something, if the reply is too short to be understood without it."""
    asking = [line.strip() for line in said.splitlines() if re.search(r"\?[*_)]*(?:\s|$)", line)]
    return asking[-1][-200:] if asking and len(reply.strip()) <= _SHORT_REPLY else None


def bare_names(text: str) -> str:
    """The sections of a briefing that only list names or files."""
    return "".join(re.findall(r"(?m)^## (?:Names|Files changed|Files read).*\n(?:- .*\n?)+", text))
