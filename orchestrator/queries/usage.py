"""Reads the model calls of all sessions from the end of the log, as they finish."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from eventstore.errors import Unreadable
from eventstore.records import StoredEvent
from orchestrator.model.answers import FailureKind
from orchestrator.model.items import Usage
from orchestrator.queries.archive import Archive
from orchestrator.session import events as e
from orchestrator.session.fold import decode

_TYPES = ("request_sent", "reply_received", "summary_received", "request_failed", "session_restored")
_PAGE = 2_000
_OPEN_REQUESTS = 100_000
"""Bounds the requests that are remembered, since a purged session's are never answered."""


@dataclass(frozen=True)
class FinishedCall:
    model: str
    usage: Usage | None
    cost: float | None
    failure: FailureKind | None = None


class CallTail:
    """Its cost depends on the new events, and not on the size of the store. Is not thread-safe."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        reader = archive.open()
        self._position, self._since = reader.position() if reader else 0, time.time()
        self._models: dict[tuple[str, int], str] = {}

    def advance(self) -> Iterator[FinishedCall]:
        """Yields the calls that have finished since the last time, or since this object was made."""
        if (reader := self._archive.open()) is None:
            return
        end = reader.position()
        while self._position < end:
            upto = min(end, self._position + _PAGE)
            page = reader.tail(_TYPES, self._position, upto)
            # An imported bundle's events are new in the log, but their calls were made long ago.
            restored = {stream: it.seq for stream, it in page if it.type == "session_restored"}
            new = [it for it in page if it[1].seq > restored.get(it[0], 0) and it[1].at >= self._since]
            calls = [call for stream, stored in new if (call := self._finished(stream, stored))]
            self._position = upto
            yield from calls

    def _finished(self, stream: str, stored: StoredEvent) -> FinishedCall | None:
        try:
            event = decode(stored)
        except Unreadable:  # A newer release wrote it.
            return None
        match event:
            case e.RequestSent():
                self._models[stream, event.number] = event.model
                if len(self._models) > _OPEN_REQUESTS:
                    del self._models[next(iter(self._models))]
            case e.ReplyReceived(ongoing=False) | e.SummaryReceived():
                return FinishedCall(self._model(stream, event.request), event.usage, event.cost)
            case e.RequestFailed(failure=failure):
                return FinishedCall(
                    self._model(stream, event.request), failure.usage, event.cost, failure.kind
                )
        return None

    def _model(self, stream: str, number: int) -> str:
        if model := self._models.pop((stream, number), None):
            return model
        sent = map(decode, list(self._archive.reader.scan(stream, ["request_sent"])))
        return next((it.model for it in sent if isinstance(it, e.RequestSent) and it.number == number), "")
