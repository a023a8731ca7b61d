"""The threads that notice changes, whoever makes them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from textual.message import Message

from orchestrator.config.settings import FILE_NAME, Settings, load_settings
from orchestrator.model.engine import Delta
from orchestrator.model.errors import SegueError
from orchestrator.tabs.workspace import STREAM
from orchestrator.tui.overview import Overview, Surveyor
from orchestrator.tui.threads import FAILURES
from orchestrator.verbs.connection import Connection

_POLL = 0.25
"""Sub-agents are not watched, so their changes are found by looking."""
_FRAME = 0.05
_CHECK_ENGINE = 2.0


@dataclass
class Surveyed(Message):
    number: int
    overview: Overview


@dataclass
class Typed(Message):
    deltas: list[Delta]


@dataclass
class SettingsRead(Message):
    settings: Settings


@dataclass
class Trouble(Message):
    """What keeps work from going on. Empty once it is over."""

    text: str


class Pulse:
    def __init__(self, connection: Connection, post: Callable[[Message], object]) -> None:
        self.session: str | None = None
        self._connection, self._post = connection, post
        self._surveyor = Surveyor(connection.archive)
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._latest = Surveyed(0, Overview())
        self._unreadable = ""

    def start(self) -> None:
        for loop in (self._follow, self._tend):
            threading.Thread(target=loop, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def survey(self) -> Surveyed:
        """Any thread may look. The numbers tell which look was the later one."""
        with self._lock:
            self._latest = Surveyed(self._latest.number + 1, self._surveyor.look(self.session))
            return self._latest

    def _follow(self) -> None:
        link, streams = self._connection.link, {STREAM}
        watch, seen = link.watch(streams), None
        while not self._stopped.is_set():
            try:
                reader = self._connection.archive.open()
                version = reader and reader.revision()
                if seen != (version, self.session):
                    seen = version, self.session
                    self._post(self.survey())
                self._unreadable = ""
            except FAILURES as error:
                self._unreadable, seen = str(error), None
            deltas = []
            # Every tab is watched, so that a reply is whole when its tab comes to the front.
            if streams != (wanted := {STREAM, *(each.session for each in self._latest.overview.tabs)}):
                earlier, watch, streams = watch, link.watch(wanted), wanted
                with earlier:
                    deltas = earlier.poll(0)
            if deltas := deltas or watch.poll(_POLL):
                self._post(Typed(deltas))
            time.sleep(_FRAME)
        watch.close()

    def _tend(self) -> None:
        """Apart from `_follow`, because starting an engine takes seconds."""
        stamp, told, bad_settings = None, "", ""
        while not self._stopped.is_set():
            with suppress(OSError):
                if stamp != (now := (self._connection.home / FILE_NAME).stat().st_mtime_ns):
                    stamp, bad_settings = now, self._read_settings()
            try:
                trouble = self._unreadable or self._keep_going() or bad_settings
            except FAILURES as error:
                trouble = str(error)
            if trouble != told:
                told = trouble
                self._post(Trouble(trouble))
            self._stopped.wait(_CHECK_ENGINE)

    def _read_settings(self) -> str:
        try:
            self._post(SettingsRead(load_settings(self._connection.home)))
        except SegueError as error:
            return str(error)
        return ""

    def _keep_going(self) -> str:
        link, overview = self._connection.link, self._latest.overview
        infos = [*(each.info for each in overview.tabs), *(info for _, info in overview.family)]
        if not (due := [info.session for info in infos if info.due]):
            return ""
        if (status := link.status()).running:
            return status.problem or ""
        if link.stopped():
            return "The engine was stopped. Choose Resume in the palette to go on."
        link.resume(due[0], self._connection.env)
        return ""
