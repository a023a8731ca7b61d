"""`Watcher` runs the background threads that tell the workspace of changes to sessions and settings."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from textual.message import Message

from orchestrator.config.settings import FILE_NAME, Settings, load_settings
from orchestrator.model.errors import SegueError
from orchestrator.system.threads import start_thread
from orchestrator.transport.protocol import Transport
from orchestrator.tui.errors import FAILURES, error_text
from orchestrator.verbs.run.follow import Printed, Thought, Wrote
from orchestrator.verbs.verb import Tick, Update
from orchestrator.verbs.workspace.overview import Changed, KeepGoing, Overview, Survey, WatchTabs

_RETRY = 0.5
_CHECK_ENGINE = 2.0


class _Quit(Exception):
    pass


@dataclass
class OverviewRead(Message):
    number: int
    overview: Overview


@dataclass
class TextStreamed(Message):
    deltas: list[Wrote | Thought | Printed]


@dataclass
class SettingsRead(Message):
    settings: Settings


@dataclass
class ProblemChanged(Message):
    """Reports a problem that blocks work. The text is empty once it is solved."""

    text: str


class Watcher:
    def __init__(self, transport: Transport, home: Path, post: Callable[[Message], object]) -> None:
        self.session: str | None = None
        self._transport, self._home, self._post = transport, home, post
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._latest = OverviewRead(0, Overview())
        self._unreadable = ""

    def start(self) -> None:
        start_thread(self._follow)
        start_thread(self._check_health)

    def stop(self) -> None:
        self._stopped.set()

    def survey(self) -> OverviewRead:
        """Reads the overview, from any thread. Results are numbered, so that a stale one can be ignored."""
        with self._lock:
            self._latest = OverviewRead(
                self._latest.number + 1, self._transport.call(Survey(session=self.session))
            )
            return self._latest

    def _follow(self) -> None:
        deltas: list[Wrote | Thought | Printed] = []

        def observe(update: Update) -> None:
            if self._stopped.is_set():
                raise _Quit
            match update:
                case Changed():
                    self._post(self.survey())
                    self._unreadable = ""
                case Wrote() | Thought() | Printed():
                    deltas.append(update)
                case Tick() if deltas:
                    self._post(TextStreamed(deltas.copy()))
                    deltas.clear()

        with suppress(_Quit):
            while not self._stopped.is_set():
                try:
                    self._transport.call(WatchTabs(), observe)
                except FAILURES as error:
                    self._unreadable = error_text(error)
                self._stopped.wait(_RETRY)

    def _check_health(self) -> None:
        """Checks the settings and the engine. It has its own thread, as starting an engine takes seconds."""
        stamp, told, bad_settings = None, "", ""
        while not self._stopped.is_set():
            with suppress(OSError):
                if stamp != (now := (self._home / FILE_NAME).stat().st_mtime_ns):
                    stamp, bad_settings = now, self._read_settings()
            try:
                problem = self._unreadable or self._keep_going() or bad_settings
            except FAILURES as error:
                problem = error_text(error)
            if problem != told:
                told = problem
                self._post(ProblemChanged(problem))
            self._stopped.wait(_CHECK_ENGINE)

    def _read_settings(self) -> str:
        try:
            self._post(SettingsRead(load_settings(self._home)))
        except SegueError as error:
            return error_text(error)
        return ""

    def _keep_going(self) -> str:
        overview = self._latest.overview
        infos = [*(each.info for each in overview.tabs), *(info for _, info in overview.family)]
        if not (due := [info.session for info in infos if info.due]):
            return ""
        # Read again, so that a missed notification cannot leave a session shown as running.
        self._post(self.survey())
        if overview.stopped:
            return "The engine was stopped. Type /resume to start it."
        return self._transport.call(KeepGoing(session=due[0]))
