"""Reads a batch's tasks from a spreadsheet: CSV, TSV or an Excel workbook."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice

from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line

TableRow = tuple[int, Sequence[tuple[str, object]] | str]
"""A line's number, with its keys and values or with what is wrong with it."""

MAX_EXPANDED = 200_000_000
_MOST_ROWS, _MOST_COLUMNS = 200_000, 200
_TITLE_ROWS = 20
KEYS = ("id", "prompt", "cwd", "check", "timeout")
# A column with one of these names is probably a misnamed setting, so it is refused and not ignored.
_MISNAMED = (
    *("command", "cmd", "test", "verify", "time_limit"),
    *("dir", "directory", "folder", "workdir", "working_dir"),
    *("agent", "model", "yolo", "sandbox", "worktree", "max_cost", "env"),
)
_OPENS_PROSE = re.compile(r"(?i)(?:then|and|but|or|so|also|please|not|which|because|if you|do not|don't)\b")
_PROSE = re.compile(
    r"(?i)[\w ']* (?:the|it|them|sure|that|this|is|are|a|an|and)\b[\w ']*[.!?]?|[\w ']+[a-z][.!?]"
)


def key_problem(keys: Sequence[str]) -> str | None:
    for n, key in enumerate(keys):
        if key in KEYS and key in keys[:n]:
            return f"`{key}` is given twice."
        plain = re.sub(r"[\s-]+", "_", key[:60])
        near = get_close_matches(plain, KEYS, cutoff=0.66) or any(
            word in KEYS[2:] for word in plain.split("_")
        )
        if key not in KEYS and (near or plain in _MISNAMED):
            return f"`{one_line(key, 40)}` is not one of: {', '.join(KEYS)}. Name a column of notes `notes`."
    return None


def workbook_rows(name: str, data: bytes) -> Iterator[TableRow]:
    """Reads the sheet that was active when the workbook was saved."""
    from openpyxl import load_workbook

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_EXPANDED:
            raise BadInput(f"{name} expands past {MAX_EXPANDED // 10**6} MB. Split it into several batches.")
        sheet = load_workbook(io.BytesIO(data), read_only=True, data_only=True).active
        assert sheet
        cells = sheet.iter_rows(max_col=_MOST_COLUMNS, values_only=True)
        rows = [
            (n, ["" if cell is None else str(cell) for cell in row], "")
            for n, row in enumerate(islice(cells, _MOST_ROWS + 1), 1)
        ]
    except BadInput:
        raise
    except Exception as error:  # A damaged workbook fails in any of three parsers.
        raise BadInput(
            f"{name} cannot be read as a workbook ({one_line(str(error), 80)}). Save it again."
        ) from None
    if len(rows) > _MOST_ROWS and any(rows[-1][1]):
        raise BadInput(f"{name} has over {_MOST_ROWS:,} rows. Split it into several batches.")
    return _under_header(rows)


def delimited_rows(lines: list[str]) -> Iterator[TableRow]:
    csv.field_size_limit(2**30)
    filled = [line for line in lines[:1000] if line.strip()][:_TITLE_ROWS]
    # No column's name holds a separator, so the first one in the header is the file's.
    header = next(
        (line for line in filled if {"id", "prompt"} <= set(re.findall(r"\w+", line.lower()))),
        "".join(filled[:1]),
    )
    found = re.match(r'(?i)"?sep=(.)', "".join(filled[:1])) or re.search("([,;\t|])", header)
    separator = found[1] if found else ","
    reader, number = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True), 1

    def rows() -> Iterator[tuple[int, list[str], str]]:
        nonlocal number
        for cells in reader:
            yield number, cells, "".join(lines[number - 1 : reader.line_num])
            number = reader.line_num + 1

    try:
        yield from _under_header(rows(), separator)
    except csv.Error as error:
        yield number, f"this is not CSV ({error}). Close each quote, and double those inside a value."


def _under_header(rows: Iterable[tuple[int, list[str], str]], separator: str = "") -> Iterator[TableRow]:
    """Finds the header and pairs each row with it. A row is its number, its cells and its raw text."""
    filled = (row for row in rows if "".join(row[1]).strip())
    above = []
    for number, cells, _ in islice(filled, _TITLE_ROWS):
        above.append((number, header := [cell.strip().lower() for cell in cells]))
        if {"id", "prompt"} <= set(header):
            break
    else:
        for number, header in sorted(above, key=lambda row: sum(map(bool, row[1])) < 2)[:1]:
            found = one_line(",".join(header).rstrip(","), 60)
            yield number, f"the header must name `id` and `prompt`, and it reads `{found}`."
        return
    if problem := key_problem([key for key in header if key]):
        yield number, problem
        return
    for number, cells, written in filled:
        if any(cell.strip() for n, cell in enumerate(cells) if n >= len(header) or not header[n]):
            yield number, "there are more values than named columns. Quote text that holds the separator."
        elif written and (
            doubt := _swallowed(header, cells, written, separator)
            or _spilled(header, cells, written, separator)
        ):
            yield number, doubt
        else:
            yield number, [(key, cell) for key, cell in zip(header, cells, strict=False) if key]


def _swallowed(header: list[str], cells: list[str], written: str, separator: str) -> str | None:
    """Detects a stray quote that a later one closes, which would make one task of the rows between them."""
    first, *further = (line for line in written.splitlines() if line.strip(f"{separator} "))
    gap = " " * (f'{separator} "' in first)
    spaced = " " in dict(zip(header, cells, strict=False)).get("id", "").strip()
    an_id = r"\w[\w ./-]*" if spaced else r"\w[\w./-]*"
    # After a colon, lines of single values are the data that the prompt is about.
    a_prompt = r"\S+ \S" if first.rstrip().endswith(":") else r"\S"

    def is_a_row(line: str) -> bool:
        row = dict(zip(header, line.split(separator + gap), strict=False))
        return bool(re.fullmatch(an_id, row.get("id", "")) and re.match(a_prompt, row.get("prompt", "")))

    if further and all(map(is_a_row, further)):
        return (
            f"a quote runs on from here over `{one_line(further[0], 40)}`, which reads like another task. "
            "Close the quote. If it is all one prompt, start that line with a space."
        )
    return None


def _spilled(header: list[str], cells: list[str], written: str, separator: str) -> str | None:
    """Detects an unquoted prompt that runs on into the next column, which may hold a command."""
    at = header.index("prompt") + 1
    if separator == "\t" or at >= len(cells) or not (rest := cells[at].strip()):
        return None
    prompt = cells[at - 1]
    if not any(f"{prompt}{separator}{gap}{cells[at]}" in written for gap in ("", " ", "  ")):
        return None  # One of the two is in quotes.
    as_in_prose = f"{prompt}{separator} " in written and f"{separator} {prompt}" not in written and at > 1
    in_a_number = header[at] != "timeout" and re.search(
        r"\b\d{1,3},\d{3} [a-z]", f"{prompt[-4:]}{separator}{rest[:5]}"
    )
    checks = [cell.strip() for key, cell in zip(header[at:], cells[at:], strict=False) if key == "check"]
    if (
        as_in_prose
        or in_a_number
        or any(_OPENS_PROSE.match(it) or _PROSE.fullmatch(it[:300]) for it in checks)
    ):
        return (
            f"`{one_line(rest, 40)}` reads like the rest of the prompt, but is in the column `{header[at]}`. "
            "Put the prompt in double quotes."
        )
    return None
