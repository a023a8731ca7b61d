"""This module shows the progress of a batch."""

import math
import shutil
import sys
import time

from orchestrator.cli.output import note, write
from orchestrator.client import verbs
from orchestrator.display.batches import bar, tally
from orchestrator.model.text import one_line


class Ticker:
    """Shows progress: one line that is redrawn on a terminal, or a line every few seconds in a log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._line, self._drawn, self._at = "", 0, -math.inf

    def __call__(self, progress: "verbs.batch_status.BatchProgress") -> None:
        for name, ended in progress.ended:
            if ended.outcome != "done":
                self.clear()
                note(f"{name} failed: {one_line(ended.reason, 200)}", "red")
        self.show((bar if self._terminal else tally)(progress.stages, progress.spent))

    def show(self, line: str) -> None:
        if self._terminal:
            if line != self._line or not self._drawn:
                self.clear()
                self._line, shown = line, line[: shutil.get_terminal_size().columns - 1]
                write(shown, "dim", sys.stderr, end="")
                self._drawn = len(shown)
        elif line != self._line and time.monotonic() - self._at >= 5:
            self._line, self._at = line, time.monotonic()
            note(line)

    def clear(self) -> None:
        if self._drawn:
            write("", "", sys.stderr, end="\r" + " " * self._drawn + "\r")
            self._drawn = 0
