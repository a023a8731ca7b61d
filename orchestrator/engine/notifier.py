"""`Notifier` follows the log, and sends its news to each URL in the settings. No session waits for it.

A URL's bookmark is in the store, and moves once the service has taken the message. So a crash loses none, and
engines that share a store send each once.
"""

import asyncio
import hashlib
import logging
import time
from contextlib import suppress
from pathlib import Path

from eventstore.errors import StoreError
from eventstore.reader import Reader
from orchestrator.config.notify import NotifySettings, notify_settings
from orchestrator.config.settings import FILE_NAME, load_settings
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import AnyHub
from orchestrator.model.errors import SegueError
from orchestrator.model.text import utf8
from orchestrator.notifications import news, sending
from orchestrator.system.console_address import running_console
from orchestrator.system.tasks import spawn
from orchestrator.system.threads import in_thread

LOOK_SECONDS = 2
QUIET_SECONDS, BURST_SECONDS = 3, 20
"""A message goes out once there has been no more news for the first, or else after the second."""
LONGEST_PAUSE = 300
_LEASE_SECONDS = 60
_PAGE = 5000
"""How many of the log's events one read covers."""
_PATIENCE = 86_400
"""How long an idle engine stays up for a service that is down."""

log = logging.getLogger("segue")


class _Destination:
    def __init__(self, url: str, since: float, home: Path, reader: Reader, hub: AnyHub) -> None:
        self._url, self._home, self._reader, self._hub = url, home, reader, hub
        self._name = f"notify-{hashlib.scrypt(utf8(url), salt=b'notify', n=2**13, r=8, p=1, dklen=12).hex()}"
        self._since = since
        self.settings = NotifySettings()
        self.problem: str | None = None
        self.behind_since: float | None = None
        self.task = spawn(self._keep())

    async def _keep(self) -> None:
        pause = LOOK_SECONDS
        while True:
            try:
                await self._follow()
            except (StoreError, StoreLost):
                await asyncio.sleep(LOOK_SECONDS)
            except Exception as error:  # The engine must outlive any failure here.
                problem = (
                    str(error) if isinstance(error, SegueError) else f"{type(error).__name__} in Apprise."
                )
                pause = min(2 * pause, LONGEST_PAUSE) if self.problem else LOOK_SECONDS
                if not self.problem:
                    log.warning("Notifications are held back. %s", problem)
                self.problem = f"Notifications are held back. {problem}"
                await asyncio.sleep(pause)

    async def _follow(self) -> None:
        if (mark := self._reader.bookmark(self._name)) is None:
            mark = await self._begin()
        seen, first, last = mark, 0.0, 0.0
        while True:
            upto = max(seen, self._reader.position())
            if await self._news(seen, upto):
                first, last = first or time.monotonic(), time.monotonic()
                self.behind_since = self.behind_since or first
            seen, now = upto, time.monotonic()
            is_time = bool(first) and (now >= last + QUIET_SECONDS or now >= first + BURST_SECONDS)
            if (is_time or (not first and seen - mark > _PAGE)) and await self._send(seen):
                mark, first = seen, 0
            if not first:
                self.problem = self.behind_since = None
            await asyncio.sleep(LOOK_SECONDS)

    async def _begin(self) -> int:
        """A new URL gets what has happened since the settings were saved, and no older news."""
        end = self._reader.position()
        recent = self._reader.first_position_since(self._since, end - _PAGE)
        start = end if recent is None else min(end, recent - 1)
        await self._hub.take_bookmark(self._name, start, 0)
        return start

    async def _news(self, after: int, upto: int) -> list[news.News]:
        found = []
        for start in range(after, upto, _PAGE):
            found += news.news_in(self._reader, start, min(start + _PAGE, upto), self.settings)
            await asyncio.sleep(0)
        return found

    async def _send(self, upto: int) -> bool:
        """Returns False if another engine is sending."""
        if (after := await self._hub.take_bookmark(self._name, 0, _LEASE_SECONDS)) is None:
            return False
        if found := await self._news(after, upto):
            console = self.settings.console or running_console(self._home)
            await in_thread(sending.send, self._url, *news.message(found, self.settings.text, console))
        await self._hub.move_bookmark(self._name, max(after, upto))
        return True


class Notifier:
    def __init__(self, home: Path, reader: Reader, hub: AnyHub) -> None:
        self._home, self._reader, self._hub = home, reader, hub
        self._destinations: dict[str, _Destination] = {}
        self._stamp: object = None

    @property
    def problem(self) -> str | None:
        return next(filter(None, (it.problem for it in self._destinations.values())), None)

    @property
    def has_unsent(self) -> bool:
        oldest = time.monotonic() - _PATIENCE
        return any(it.behind_since and it.behind_since > oldest for it in self._destinations.values())

    async def keep(self) -> None:
        try:
            while True:
                with suppress(SegueError):  # Settings that cannot be read leave the last ones in force.
                    self._read_settings()
                await asyncio.sleep(LOOK_SECONDS)
        finally:
            for each in self._destinations.values():
                each.task.cancel()

    def _read_settings(self) -> None:
        saved = 0.0
        with suppress(OSError):
            saved = (self._home / FILE_NAME).stat().st_mtime
        if saved == self._stamp:
            return
        settings, self._stamp = notify_settings(load_settings(self._home).notify), saved
        for url in self._destinations.keys() - set(settings.urls):
            self._destinations.pop(url).task.cancel()
        for url in settings.urls:
            if url not in self._destinations:
                self._destinations[url] = _Destination(url, saved, self._home, self._reader, self._hub)
            self._destinations[url].settings = settings
