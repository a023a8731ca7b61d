"""`Viewers` pushes live text and change notices to the clients that are watching sessions."""

import asyncio
import pickle
from collections.abc import Iterable
from contextlib import suppress

from orchestrator.engine import rpc
from orchestrator.engine.hub import Notices
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import AnyHub

_BACKLOG_BYTES = 2**20
"""A viewer this far behind misses live text. It still finds every reply in the log."""


class Viewers:
    def __init__(self, hub: AnyHub) -> None:
        self._hub = hub
        self._streams: dict[asyncio.StreamWriter, frozenset[str]] = {}
        self.problem: str | None = None
        """Why nothing can be written at present."""

    async def add(self, viewer: asyncio.StreamWriter, streams: Iterable[str]) -> None:
        if not viewer.is_closing():
            self._streams[viewer] = frozenset(streams)
            await self.share()

    async def remove(self, viewer: asyncio.StreamWriter) -> None:
        viewer.close()
        if self._streams.pop(viewer, None):
            await self.share()

    async def share(self) -> None:
        """Tells the hub what is watched."""
        with suppress(StoreLost):
            await self._hub.watch(frozenset().union(*self._streams.values()))

    def tell(self, notices: Notices) -> None:
        urgent, self.problem = notices.problem != self.problem, notices.problem
        for viewer, streams in self._streams.items():
            deltas = [delta for delta in notices.deltas if delta.stream in streams]
            keeping_up = not viewer.is_closing() and viewer.transport.get_write_buffer_size() < _BACKLOG_BYTES
            if keeping_up and (deltas or urgent or not streams.isdisjoint(notices.changed)):
                rpc.put(viewer, pickle.dumps((None, None, (notices.problem, deltas))))
