"""Clients that are watching streams."""

import asyncio
from collections.abc import Iterable

from orchestrator.engine.hub import Notices
from orchestrator.transport.wire import frame

_BACKLOG_BYTES = 2**20
"""A viewer this far behind misses live text. It still finds every reply in the log."""


class Viewers:
    def __init__(self) -> None:
        self._streams: dict[asyncio.StreamWriter, frozenset[str]] = {}
        self._problem: str | None = None

    @property
    def watched(self) -> set[str]:
        return set().union(*self._streams.values())

    def add(self, viewer: asyncio.StreamWriter, streams: Iterable[str]) -> None:
        self._streams[viewer] = frozenset(streams)

    def remove(self, viewer: asyncio.StreamWriter) -> None:
        del self._streams[viewer]

    def tell(self, notices: Notices) -> None:
        urgent, self._problem = notices.problem != self._problem, notices.problem
        for viewer, streams in self._streams.items():
            deltas = [delta for delta in notices.deltas if delta.stream in streams]
            keeping_up = not viewer.is_closing() and viewer.transport.get_write_buffer_size() < _BACKLOG_BYTES
            if keeping_up and (deltas or urgent or not streams.isdisjoint(notices.changed)):
                viewer.write(frame([notices.problem, deltas]))
