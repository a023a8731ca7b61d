"""Runs the `console` blocks of a page in docs/, and compares what they print with what the page shows."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def play(segue, page, normalise):
    """Returns what each command printed. `normalise` removes what differs from run to run."""
    blocks = "".join(re.findall(r"(?s)```console\n(.*?)```", (DOCS / page).read_text(encoding="utf-8")))
    commands, shown = zip(*(step.split("\n", 1) for step in re.split(r"(?m)^\$ ", blocks)[1:]), strict=True)
    printed = [
        (segue.cwd / arguments[0]).read_text() if program == "cat" else segue(*arguments).stdout
        for program, *arguments in map(shlex.split, commands)
    ]
    assert list(map(normalise, printed)) == list(map(normalise, shown))
    return printed
