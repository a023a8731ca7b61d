"""`Viewers` pushes live text and change notices to the clients that are watching sessions."""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from orchestrator.engine import rpc
from orchestrator.engine.hub import Notices
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import AnyHub
from orchestrator.model.engine import Delta

_BACKLOG_BYTES = 2**20
"""A viewer this far behind misses live text. It still finds every reply in the log."""


class Viewers:
    """Its work is proportional to what changes, however many streams are watched."""

    def __init__(self, hub: AnyHub) -> None:
        self._hub = hub
        self._streams: dict[asyncio.StreamWriter, set[str]] = {}
        self._viewers: dict[str, set[asyncio.StreamWriter]] = {}
        self.problem: str | None = None
        """Why nothing can be written at present."""

    async def change(
        self, viewer: asyncio.StreamWriter, added: Collection[str], dropped: Collection[str]
    ) -> None:
        if viewer.is_closing():
            return
        own = self._streams.setdefault(viewer, set())
        unwatched = self._drop(viewer, own.intersection(dropped))
        own.difference_update(dropped)
        own.update(added)
        for stream in added:
            self._viewers.setdefault(stream, set()).add(viewer)
        await self._share(added, unwatched)

    async def remove(self, viewer: asyncio.StreamWriter) -> None:
        viewer.close()
        await self._share((), self._drop(viewer, self._streams.pop(viewer, ())))

    def _drop(self, viewer: asyncio.StreamWriter, streams: Iterable[str]) -> list[str]:
        """Returns the streams that have lost their last viewer."""
        unwatched = []
        for stream in streams:
            self._viewers[stream].remove(viewer)
            if not self._viewers[stream]:
                del self._viewers[stream]
                unwatched.append(stream)
        return unwatched

    async def share(self) -> None:
        """Tells a new hub everything that is watched."""
        await self._share(list(self._viewers), ())

    async def _share(self, added: Collection[str], dropped: Collection[str]) -> None:
        if added or dropped:
            with suppress(StoreLost):
                await self._hub.watch(added, dropped)

    def tell(self, notices: Notices) -> None:
        urgent, self.problem = notices.problem != self.problem, notices.problem
        news: dict[asyncio.StreamWriter, tuple[list[str], list[Delta]]] = defaultdict(lambda: ([], []))
        for stream in notices.changed:
            for viewer in self._viewers.get(stream, ()):
                news[viewer][0].append(stream)
        for delta in notices.deltas:
            for viewer in self._viewers.get(delta.stream, ()):
                news[viewer][1].append(delta)
        for viewer in self._streams if urgent else news:
            if not viewer.is_closing() and viewer.transport.get_write_buffer_size() < _BACKLOG_BYTES:
                rpc.put(viewer, pickle.dumps((None, None, (notices.problem, *news[viewer]))))
