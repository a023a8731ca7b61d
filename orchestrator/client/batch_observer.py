"""`BatchObserver` shows a program its batch's progress, and hands it each result as the task ends."""

import asyncio
import inspect
import shutil
import sys
from collections.abc import Callable

from orchestrator.display.batches import bar
from orchestrator.verbs.run.batch_status import BatchProgress, TaskFinished, TaskStatus
from orchestrator.verbs.verb import Update


class BatchObserver:
    def __init__(
        self,
        on_result: Callable[[TaskStatus], object] | None,
        typed: Callable[[TaskStatus], TaskStatus],
        progress: bool,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        """With a `loop`, `on_result` runs on it."""
        self._on_result, self._typed, self._loop = on_result, typed, loop
        self._terminal = sys.stderr if progress and sys.stderr and sys.stderr.isatty() else None
        self._line = ""
        self._told: set[str] = set()

    def __call__(self, update: Update) -> None:
        if isinstance(update, BatchProgress):
            self._draw(bar(update.stages, update.spent))
        elif isinstance(update, TaskFinished):
            self.finished(update.task)

    def finished(self, task: TaskStatus) -> None:
        """Hands a task over once, however often it is reported."""
        if not self._on_result or task.id in self._told or task.status not in ("done", "failed"):
            return
        self._told.add(task.id)
        line, result = self._line, self._typed(task)
        self._draw("")  # The program may print.
        if self._loop:
            asyncio.run_coroutine_threadsafe(self._call(result), self._loop).result()
        elif inspect.iscoroutine(returned := self._on_result(result)):
            asyncio.run(returned)
        self._draw(line)

    async def _call(self, result: TaskStatus) -> None:
        assert self._on_result
        if inspect.isawaitable(returned := self._on_result(result)):
            await returned

    def close(self) -> None:
        if self._terminal and self._line:
            print(file=self._terminal)

    def _draw(self, line: str) -> None:
        if self._terminal and (line := line[: shutil.get_terminal_size().columns - 1]) != self._line:
            print(f"\r{' ' * len(self._line)}\r{line}", end="", file=self._terminal, flush=True)
            self._line = line
