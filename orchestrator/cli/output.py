"""This module prints all command-line output, and neutralises terminal escapes in stored text."""

import json
import os
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Literal, TextIO

from orchestrator.model.text import visible

Style = Literal["", "dim", "bold", "red", "orange", "yellow", "green", "cyan"]
Cell = str | tuple[str, Style]
_CODES = {
    "dim": "2",
    "bold": "1",
    "red": "31",
    "orange": "38;5;208",
    "yellow": "33",
    "green": "32",
    "cyan": "36",
}
ROLE_STYLES: dict[str, Style] = {
    "heading": "bold",
    "failure": "red",
    "notice": "yellow",
    "text": "",
    "label": "cyan",
    "quiet": "dim",
    "added": "green",
    "removed": "red",
}
GAUGE_STYLES: dict[str, Style] = {"warning": "orange", "critical": "red", "compacting": "cyan"}
_STATUS_STYLES: dict[str, Style] = {"running": "green", "waiting": "yellow", "failed": "red"}
_STATUS_STYLES |= {"paused": "yellow", "overdue": "red"}


def takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, style: Style, stream: TextIO) -> str:
    coloured = style and takes_colour(stream)
    return f"\x1b[{_CODES[style]}m{visible(text)}\x1b[0m" if coloured else visible(text)


def write(text: str, style: Style, stream: TextIO, end: str = "\n") -> None:
    emit(styled(text, style, stream) + end, stream)


def emit(text: str, stream: TextIO) -> None:
    """Writes text as it is, so the caller must have made it `visible`."""
    stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
    stream.flush()


def say(text: str = "", style: Style = "") -> None:
    write(text, style, sys.stdout)


def note(text: str, style: Style = "dim") -> None:
    """Prints progress or a warning to standard error, so that it stays out of a pipe."""
    write(text, style, sys.stderr)


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        note(line, "yellow")


def print_passages(passages: Iterable[tuple[str, str]]) -> None:
    for text, role in passages:
        say(text, ROLE_STYLES[role])


def warn_full(session: str, tokens: int, window: int | None, level: Style | None) -> None:
    if level and window:
        note(f"The context is {tokens / window:.0%} full. Run `segue compact {session}`.", level)


def say_json(value: object) -> None:
    emit(json.dumps(value, default=_fields) + "\n", sys.stdout)


def report(as_json: bool, value: object, text: str) -> None:
    """Prints a command's result: `value` with `--json`, and otherwise `text`."""
    if as_json:
        say_json(value)
    else:
        say(text)


def _fields(reply: Any) -> object:
    return reply.model_dump() if hasattr(reply, "model_dump") else asdict(reply)


def status_cell(status: str) -> Cell:
    return status, _STATUS_STYLES.get(status, "")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def table(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Collection[int] = (), empty: str = ""
) -> None:
    """Prints plain columns, which `grep` and `awk` can read. `right` lists the right-aligned ones."""
    if empty and not rows:
        say(empty)
        return
    lines: list[list[tuple[str, Style]]] = [[(name, "dim") for name in header]] if header else []
    lines += [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    lines = [[(visible(text).replace("\n", " "), style) for text, style in line] for line in lines]
    widths = [max(_width(text) for text, _ in column) for column in zip(*lines, strict=True)]
    out = []
    for line in lines:
        cells = []
        for n, (text, style) in enumerate(line):
            pad, shown = " " * (widths[n] - _width(text)), styled(text, style, sys.stdout)
            cells.append(pad + shown if n in right else shown + pad)
        out.append("  ".join(cells).rstrip() + "\n")
    emit("".join(out), sys.stdout)
