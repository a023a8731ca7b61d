"""This module draws file edits and patches as diff lines, for every front end."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from orchestrator.display.calls import arguments_of
from orchestrator.display.items import Passage, Role
from orchestrator.model.items import Call

_ROLES: dict[str, Role] = {"+": "added", "-": "removed", "@": "label", " ": "quiet"}
_ONE_PATH = re.compile(r"diff --git a/(.*) b/\1")
_MAX_COMPARED_LINES = 500
"""Comparing lines is quadratic, so a longer text is shown as removed and added whole."""


def patch_lines(patch: str) -> Iterator[Passage]:
    for line in patch.removesuffix("\n").split("\n") if patch else ():
        yield line, "heading" if line.startswith("diff --git ") else _ROLES.get(line[:1], "text")


def file_by_file(patch: str) -> Iterator[Passage]:
    """Like `patch_lines`, with each file's path in place of the lines that only git needs."""
    in_header = False
    for line, role in patch_lines(patch):
        in_header = role == "heading" or (in_header and not line.startswith("@@"))
        if role == "heading":
            yield found[1] if (found := _ONE_PATH.fullmatch(line)) else line, role
        elif not (in_header and line.startswith(("index ", "--- ", "+++ "))):
            yield line, "quiet" if in_header else role


def edits_in(call: Call) -> list[tuple[str | None, str]]:
    """Returns each old and new text, or nothing if a diff would hide a part of the edits.

    The old text is None when the call writes a whole file.
    """
    match arguments_of(call):
        case {"content": str(content)} if call.name == "write_file":
            return [(None, content)]
        case {"edits": list(edits)} if all(map(_is_edit, edits)):
            return [(edit["oldText"], edit["newText"]) for edit in edits]
    return []


def _is_edit(value: object) -> bool:
    match value:
        case {"oldText": str(), "newText": str(), **others}:
            return not others
    return False


def edit_lines(call: Call) -> Iterator[Passage]:
    hunks = (hunk for old, new in edits_in(call) for hunk in _hunks(old, new))
    for number, hunk in enumerate(hunks):
        if number:
            yield "⋯", "quiet"
        yield from ((line, _ROLES[line[0]]) for line in hunk)


def _hunks(old: str | None, new: str) -> Iterator[list[str]]:
    new = new.removesuffix("\n") if old is None else new
    before, after = (text.split("\n") if text else [] for text in (old, new))
    groups = [[("replace", 0, len(before), 0, len(after))]]
    if max(len(before), len(after)) <= _MAX_COMPARED_LINES:
        groups = [[*group] for group in SequenceMatcher(None, before, after).get_grouped_opcodes(2)]
    for group in groups:
        hunk = []
        for kind, start, end, new_start, new_end in group:
            hunk += [(" " if kind == "equal" else "-") + line for line in before[start:end]]
            hunk += [f"+{line}" for line in after[new_start:new_end] if kind != "equal"]
        yield hunk
