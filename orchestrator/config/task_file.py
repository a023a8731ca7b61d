"""Reading tasks from JSON Lines, or from CSV with a header."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.batch.events import Task
from orchestrator.config.values import span
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line, visible

MAX_BYTES = 64_000_000
MAX_TASKS = 100_000
MAX_ID = 200
MAX_FIELD = 8_000_000
_PROBLEMS_SHOWN = 10
_KEYS = tuple(Task.model_fields)

Row = tuple[int, Sequence[tuple[str, object]] | str]
"""A line's number, with its keys and values or with what is wrong with it."""


class Line(NamedTuple):
    number: int
    task: Task


def read(path: Path) -> list[Line]:
    try:
        with path.open("rb") as file:
            return parse(str(path), file.read(MAX_BYTES + 1))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None


def parse(name: str, data: bytes) -> list[Line]:
    """Every task, or BadInput that names the faulty lines. A name that ends in `.csv` means CSV."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is over {MAX_BYTES // 10**6} MB. Split it into several batches.")
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {number}: this is not UTF-8 text. Save the file as UTF-8.") from None
    lines: dict[str, Line] = {}
    problems: list[tuple[int, str]] = []
    for number, row in _csv_rows(text) if name.lower().endswith(".csv") else _json_rows(text):
        try:
            task = _task(row)
            if task.id in lines:
                raise BadInput(f"the id `{task.id}` is already on line {lines[task.id].number}.")
            lines[task.id] = Line(number, task)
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
        more = "Later lines have faults too. " if len(problems) > _PROBLEMS_SHOWN else ""
        raise BadInput("\n".join([*shown, f"{more}Nothing was started."]))


def seconds(given: object, what: str) -> float:
    """A number of seconds, or a duration with its unit."""
    text = str(given).strip().lower()
    try:
        found = span(text) or float(text)
    except ValueError:
        found = 0
    if not 0 < found < math.inf:
        raise BadInput(f"{what} takes seconds above 0, or a duration such as 90s, 10m or 1h30m.")
    return found


def _json_rows(text: io.StringIO) -> Iterator[Row]:
    # Objects become tuples of pairs, which keeps a key that is given twice. Numbers stay as they are written.
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str, parse_float=str)
    shape = 'Each line is one object, such as {"id": "a", "prompt": "..."}. CSV needs a name ending in .csv.'
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        try:
            found = decoder.decode(line.rstrip())
        except json.JSONDecodeError as error:
            yield (
                number,
                f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). {shape}",
            )
        except RecursionError:
            yield number, f"this is nested too deeply. {shape}"
        else:
            yield number, found if isinstance(found, tuple) else f"this is not an object. {shape}"


def _csv_rows(text: io.StringIO) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    # No column's name holds a separator, so the first one is the header's.
    first = re.search("[,;\t]", text.getvalue().lstrip())
    reader = csv.reader(text, delimiter=first[0] if first else ",", strict=True, skipinitialspace=True)
    header: list[str] = []
    number = 1
    try:
        for cells in reader:
            if not "".join(cells).strip():
                pass
            elif not header:
                header = [cell.strip().lower() for cell in cells]
                if problem := _header_problem(header):
                    yield number, problem
                    return
            elif any(cell.strip() for n, cell in enumerate(cells) if n >= len(header) or not header[n]):
                yield number, "there are more values than named columns. Quote text that holds the separator."
            else:
                yield number, [(key, cell) for key, cell in zip(header, cells, strict=False) if key]
            number = reader.line_num + 1
    except csv.Error as error:
        yield number, f"this is not CSV ({error}). Close each quote, and double those inside a value."


def _header_problem(header: Sequence[str]) -> str | None:
    if not {"id", "prompt"} <= set(header):
        found = one_line(",".join(header), 60)
        return f"the header must name `id` and `prompt`, and it reads `{found}`."
    return _key_problem([key for key in header if key])


def _key_problem(keys: Sequence[str]) -> str | None:
    for n, key in enumerate(keys):
        if key not in _KEYS:
            return f"`{one_line(key, 40)}` is not one of: {', '.join(_KEYS)}."
        if key in keys[:n]:
            return f"`{key}` is given twice."
    return None


def _task(row: Sequence[tuple[str, object]] | str) -> Task:
    if isinstance(row, str):
        raise BadInput(row)
    keys = [key.strip().lower() for key, _ in row]
    if problem := _key_problem(keys):
        raise BadInput(problem)
    given: dict[str, str] = {}
    for key, (_, value) in zip(keys, row, strict=True):
        if value is None:
            continue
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
