"""This module formats a tool call's arguments for the workspace, with file edits as a diff."""

import json

from textual.content import Content

from orchestrator.display.diffs import edit_lines, edits_in
from orchestrator.model.items import Call
from orchestrator.model.text import brief
from orchestrator.transcripts.display import arguments
from orchestrator.tui.text import clipped, muted, passages, plain


def describe(call: Call) -> Content:
    parts, diff = [], [*edit_lines(call)]
    for name, value in arguments(call):
        if diff and name == ("content" if call.name == "write_file" else "edits"):
            parts.append(passages(diff))
        else:
            parts.append(muted(f"{name}: ") + ("\n" if "\n" in value else "") + plain(clipped(value)))
    return Content("\n").join(parts)


def summary(call: Call) -> str:
    """Returns the arguments on one line, with a count in place of the edits."""
    if '"oldText"' in call.arguments and (edits := edits_in(call)):
        return brief(json.dumps(dict(arguments(call)) | {"edits": len(edits)}), 200)
    return brief(call.arguments, 200)
