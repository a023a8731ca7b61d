"""`Feeds` streams sessions' events to HTTP clients as server-sent events.

One thread watches for all the streams, and each stream keeps only a cursor.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from sse_starlette import ServerSentEvent

from orchestrator.serve import sse
from orchestrator.serve.limits import Slots
from orchestrator.serve.threads import updates_of
from orchestrator.tokens.register import Token
from orchestrator.transport.host import VerbServer
from orchestrator.transport.wire import name_of
from orchestrator.verbs.read.conversation import ReadLog
from orchestrator.verbs.run.follow import Advanced, Printed, Thought, WatchSessions, Wrote
from orchestrator.verbs.verb import Observer, Tick, Update

_PAGE = 200
_FRAME, _FRAME_A_STREAM = 0.02, 0.001
"""The pause between sends grows with the number of open streams, which bounds their CPU use."""
_LIVE_PIECES = 1000
"""A reader that is further behind than this misses live text. It still gets every event."""


log = logging.getLogger("segue")


@dataclass(eq=False)
class _Reader:
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    live: deque[bytes] = field(default_factory=lambda: deque(maxlen=_LIVE_PIECES))


@dataclass
class _Feed:
    head: int = 0
    readers: set[_Reader] = field(default_factory=set)
    pages: dict[tuple[str, int], asyncio.Future[tuple[bytes, int]]] = field(default_factory=dict)
    """The reads in progress, by scope and cursor. Readers that keep up share one."""


class Feeds:
    def __init__(self, host: VerbServer, most: int) -> None:
        self._host, self.places = host, Slots("open streams", most)
        self._feeds: dict[str, _Feed] = {}
        self._wanted = asyncio.Event()
        self._failing = False
        """The watcher is down, so each stream polls the log, and meets any error in it for itself."""

    async def stream(
        self, token: Token, session: str, after: int, still_wanted: Callable[[], None]
    ) -> AsyncGenerator[bytes | ServerSentEvent, None]:
        feed, reader = self._feeds.setdefault(session, _Feed()), _Reader()
        feed.readers.add(reader)
        self._wanted.set()
        try:
            with self.places.take(token):
                yield ServerSentEvent(retry=1000, sep="\n")
                more = True
                while True:
                    still_wanted()
                    reader.woken.clear()
                    # Live text is older than the events that are read now, one of which may be its reply.
                    text = b"".join(reader.live)
                    reader.live.clear()
                    if more or feed.head > after or self._failing:
                        events, count = await self._page(token, session, feed, after)
                        text, after, more = text + events, after + count, count == _PAGE
                    if text:
                        yield text
                    if not more:
                        await reader.woken.wait()
        finally:
            feed.readers.remove(reader)
            if not feed.readers:
                del self._feeds[session]

    async def _page(self, token: Token, session: str, feed: _Feed, after: int) -> tuple[bytes, int]:
        def read() -> tuple[bytes, int]:
            events = self._host.call(token, ReadLog(session=session, after=after, limit=_PAGE)).events
            frames = (sse.event(None, each.model_dump(exclude={"session"}), each.seq) for each in events)
            return b"".join(frames), len(events)

        if (page := (token.scope, after)) not in feed.pages:
            feed.pages[page] = asyncio.ensure_future(asyncio.to_thread(read))
            feed.pages[page].add_done_callback(lambda _: feed.pages.pop(page))
        return await asyncio.shield(feed.pages[page])

    async def keep_watch(self) -> None:
        beat = asyncio.ensure_future(self._beat())
        try:
            while await self._wanted.wait():
                self._wanted.clear()
                try:
                    await self._watch(set(self._feeds))
                except Exception as error:
                    if not self._failing:
                        log.warning("Sessions cannot be watched, so event streams poll: %r", error)
                    self._failing = True
                    await asyncio.sleep(1)
                if self._feeds:
                    self._wanted.set()
        finally:
            beat.cancel()

    async def _beat(self) -> None:
        """Wakes every stream each second, so that it checks its token."""
        while True:
            await asyncio.sleep(1)
            for reader in (reader for feed in self._feeds.values() for reader in feed.readers):
                reader.woken.set()

    async def _watch(self, sessions: set[str]) -> None:
        """Passes on changes and live text, and returns when the set of streamed sessions changes."""

        def paced(observe: Observer, update: Update) -> None:
            observe(update)
            if isinstance(update, Tick):
                time.sleep(_FRAME + _FRAME_A_STREAM * self.places.taken)

        verb = WatchSessions(sessions=list(sessions))
        news = updates_of(lambda observe: self._host.read(verb, partial(paced, observe)))
        async with aclosing(news):
            async for update in news:
                if isinstance(update, Advanced):
                    self._failing = False
                    for session, head in update.heads.items():
                        self._tell(session, head=head)
                elif isinstance(update, Wrote | Thought | Printed):
                    self._tell(update.session, text=sse.event(name_of(type(update)), update.model_dump()))
                elif self._feeds.keys() != sessions:
                    return

    def _tell(self, session: str, head: int = 0, text: bytes = b"") -> None:
        if feed := self._feeds.get(session):
            feed.head = max(feed.head, head)
            for reader in feed.readers:
                reader.live += [text] if text else []
                reader.woken.set()
