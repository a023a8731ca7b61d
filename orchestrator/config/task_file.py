"""Reads and validates a batch's task file: JSON Lines, a JSON array, CSV or Excel."""

import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.batch.events import Task
from orchestrator.config import task_table
from orchestrator.config.task_table import KEYS, TableRow, key_problem
from orchestrator.config.text_files import decode_text, read_bytes
from orchestrator.model.durations import duration_seconds
from orchestrator.model.errors import BadInput
from orchestrator.model.text import visible

MAX_BYTES = 64_000_000
MAX_TASKS = 100_000
MAX_ID = 200
MAX_FIELD = 8_000_000
_PROBLEMS_SHOWN = 10
_GRADERS = ("expected", "rubric")
_LIKE_A_GRADER = re.compile(r"expect|rubri|(answer|target|criteria|ideal)$")
# Objects become tuples of pairs, which keeps a key that is given twice. Numbers stay as they are written.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str)
_NEXT = re.compile(r"\s*[\[,]\s*")


class TaskLine(NamedTuple):
    number: int
    task: Task


def read(path: Path, graded: bool = False) -> list[TaskLine]:
    """With `graded`, a task may also have `expected` and `rubric`."""
    return parse(str(path), read_bytes(path, MAX_BYTES), graded)


def parse(name: str, data: bytes, graded: bool = False) -> list[TaskLine]:
    """Returns every task, or raises BadInput that names the bad lines. The extension gives the format."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is over {MAX_BYTES // 10**6} MB. Split it into several batches.")
    return _validated(name, _rows(name, data), graded)


def from_mappings(name: str, rows: Iterable[Mapping[str, object]], graded: bool = False) -> list[TaskLine]:
    """Like `parse`, for tasks that a program gives. A number or a path counts as its text."""

    def pairs(row: Mapping[str, object]) -> Sequence[tuple[str, object]] | str:
        if not isinstance(row, Mapping):
            return "this is not a mapping."
        return [
            (str(key), it if isinstance(it, bool | dict | list | tuple | None) else str(it))
            for key, it in row.items()
        ]

    return _validated(name, enumerate(map(pairs, rows), 1), graded)


def _validated(name: str, rows: Iterable[TableRow], graded: bool) -> list[TaskLine]:
    lines: dict[str, TaskLine] = {}
    problems: list[tuple[int, str]] = []
    for number, row in rows:
        try:
            task = _task(row, graded)
            if task.id in lines:
                raise BadInput(f"the id `{task.id}` is already on line {lines[task.id].number}.")
            lines[task.id] = TaskLine(number, task)
        except BadInput as error:
            problems.append((number, str(error)))
        if len(lines) > MAX_TASKS:
            raise BadInput(f"{name} has over {MAX_TASKS:,} tasks. Split it into several batches.")
        if len(problems) > _PROBLEMS_SHOWN:
            break
    refuse(name, problems)
    if not lines:
        raise BadInput(f"{name} has no tasks. Each needs a line with an `id` and a `prompt`.")
    return list(lines.values())


def refuse(name: str, problems: Sequence[tuple[int, str]]) -> None:
    if problems:
        shown = [f"{name}, line {number}: {what}" for number, what in problems[:_PROBLEMS_SHOWN]]
        more = "Later lines have errors too. " if len(problems) > _PROBLEMS_SHOWN else ""
        raise BadInput("\n".join([*shown, f"{more}Nothing was started."]))


def seconds(given: object, what: str) -> float:
    """Also accepts a duration with its unit."""
    text = str(given).strip().lower()
    text = re.sub(r"(?<=[\d ])(?:(s)ec(?:ond)?|(m)in(?:ute)?|(h)(?:ou)?r)s?\b\.?", r"\1\2\3", text)
    text = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", text)
    try:
        found = duration_seconds(text) or float(text)
    except ValueError:
        found = 0
    if not 0 < found < math.inf:
        raise BadInput(f"{what} takes seconds above 0, or a duration such as 90s, 10m or 1h30m.")
    return found


def _rows(name: str, data: bytes) -> Iterator[TableRow]:
    ending = Path(name).suffix.lower()
    if ending in (".xlsx", ".xlsm"):
        return task_table.workbook_rows(name, data)
    if ending in (".xls", ".ods", ".numbers"):
        raise BadInput(f"{name} is in a format that Segue does not read. Save it as .xlsx or .csv.")
    text = decode_text(data, name)
    lines = io.StringIO(text, newline=None)
    if ending in (".csv", ".tsv", ".tab") or (ending == ".txt" and text.lstrip()[:1] not in "{["):
        return task_table.delimited_rows(lines.readlines())
    return _array_rows(lines.getvalue()) if text.lstrip().startswith("[") else _json_rows(lines)


def _not_json(error: json.JSONDecodeError) -> str:
    return f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})."


def _array_rows(text: str) -> Iterator[TableRow]:
    at, line = text.index("["), 1 + text.count("\n", 0, text.index("["))
    try:
        _DECODER.decode(text)
    except json.JSONDecodeError as error:
        yield error.lineno, _not_json(error)
        return
    except RecursionError:
        yield line, "this is nested too deeply."
        return
    while (start := _NEXT.match(text, at)) and text[start.end()] != "]":
        found, end = _DECODER.raw_decode(text, start.end())
        line += text.count("\n", at, start.end())
        yield line, found if isinstance(found, tuple) else "this item is not an object."
        at, line = end, line + text.count("\n", start.end(), end)


def _json_rows(text: io.StringIO) -> Iterator[TableRow]:
    shape = 'Each line is one object, such as {"id": "a", "prompt": "..."}. CSV needs a name ending in .csv.'
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        try:
            found = _DECODER.decode(line.rstrip())
        except json.JSONDecodeError as error:
            yield number, f"{_not_json(error)} {shape}"
        except RecursionError:
            yield number, f"this is nested too deeply. {shape}"
        else:
            yield number, found if isinstance(found, tuple) else f"this is not an object. {shape}"


def _task(row: Sequence[tuple[str, object]] | str, graded: bool) -> Task:
    if isinstance(row, str):
        raise BadInput(row)
    keys = [key.strip().lower() for key, _ in row]
    if problem := key_problem(keys):
        raise BadInput(problem)
    for key in keys if graded else ():
        if key not in _GRADERS and keys.count(key) == 1 and _LIKE_A_GRADER.match(key):
            raise BadInput(f"`{visible(key[:40])}` grades nothing. Name it `expected`, `rubric` or `notes`.")
        if key in _GRADERS and keys.count(key) > 1:
            raise BadInput(f"`{key}` is given twice.")
    given: dict[str, Any] = {}
    for key, (_, value) in zip(keys, row, strict=True):
        if value is None or not (key in KEYS or (graded and key in _GRADERS)):
            continue
        value = str(value).lower() if key == "expected" and isinstance(value, bool) else value
        if not isinstance(value, str):
            raise BadInput(f"`{key}` must be {'a number or text' if key in ('id', 'timeout') else 'text'}.")
        if len(value) > (most := MAX_ID if key == "id" else MAX_FIELD):
            raise BadInput(f"`{key}` is over {most:,} characters.")
        if "\0" in value and key != "prompt":
            raise BadInput(f"`{key}` holds a NUL character.")
        if value.strip():
            given[key] = value.strip()
    for key in ("id", "prompt"):
        if key not in given:
            raise BadInput(f"`{key}` is missing or blank.")
    if visible(given["id"]) != given["id"] or "\n" in given["id"]:
        raise BadInput("`id` holds a control character.")
    timeout = seconds(given.pop("timeout"), "`timeout`") if "timeout" in given else None
    return Task(**given, timeout=timeout)


def given(
    tasks: str | os.PathLike[str] | Mapping[str, str] | Iterable[Mapping[str, object]],
    graded: bool = False,
) -> tuple[Path, Sequence[TaskLine]]:
    """Reads a program's tasks: a file, prompts by id, or a file's lines. It also names them, for messages."""
    if isinstance(tasks, str | os.PathLike):
        return Path(tasks), read(Path(tasks), graded)
    if isinstance(tasks, Mapping):
        tasks = [{"id": id, "prompt": prompt} for id, prompt in tasks.items()]
    return Path("tasks"), from_mappings("tasks", tasks, graded)
