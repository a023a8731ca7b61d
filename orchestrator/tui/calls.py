"""A tool call's arguments as a person reads them. An edit is a diff."""

import json
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from textual.content import Content

from orchestrator.model.items import Call
from orchestrator.model.text import brief
from orchestrator.transcripts.display import arguments
from orchestrator.tui.text import clipped, muted, plain

_MOST_COMPARED = 200
"""Comparing lines is quadratic, so a longer passage is shown as removed and added whole."""


def _edits(name: str, value: str) -> list[tuple[str, str]]:
    """Empty unless a diff would show everything that the argument holds."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        edits = json.loads(value) if name == "edits" else []
        if all(len(each) == 2 for each in edits):
            return [(each["oldText"] + "", each["newText"] + "") for each in edits]
    return []


def _diff(old: str, new: str) -> Iterator[Content]:
    before, after = old.split("\n"), new.split("\n") if new else []
    changes = [("replace", 0, len(before), 0, len(after))]
    if max(len(before), len(after)) <= _MOST_COMPARED:
        changes = [*SequenceMatcher(None, before, after).get_opcodes()]
    for kind, start, end, new_start, new_end in changes:
        if kind == "equal":
            yield muted(_signed("  ", before[start:end]))
        else:
            yield plain(_signed("- ", before[start:end]), "$text-error")
            yield plain(_signed("+ ", after[new_start:new_end]), "$text-success")


def _signed(sign: str, lines: list[str]) -> str:
    return clipped("\n".join(sign + each for each in lines))


def describe(call: Call) -> Content:
    parts = []
    for name, value in arguments(call):
        if edits := _edits(name, value):
            diffs = (Content("\n").join(filter(None, _diff(*edit))) for edit in edits)
            parts.append(muted("\n⋯\n").join(diffs))
        else:
            parts.append(muted(f"{name}: ") + ("\n" if "\n" in value else "") + plain(clipped(value)))
    return Content("\n").join(parts)


def summary(call: Call) -> str:
    """On one line."""
    if '"oldText"' not in call.arguments:
        return brief(call.arguments, 200)
    return brief(
        json.dumps({name: len(_edits(name, value)) or value for name, value in arguments(call)}), 200
    )
