"""Says why a batch's requests are being sent again, so that an outage does not look like a hang."""

import time
from itertools import islice

from orchestrator.batch.state import Batch
from orchestrator.model.text import one_line
from orchestrator.session.events import RequestFailed
from orchestrator.session.fold import decode
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Notice

_LOOK_SECONDS, _QUIET_SECONDS = 0.5, 30
_SAMPLE = 8
"""An outage holds up the oldest tasks too, so only that many are looked at."""


class RetryNotices:
    def __init__(self, connection: Connection, batch: Batch) -> None:
        self._connection, self._batch, self._next = connection, batch, 0.0

    def tell(self) -> None:
        if (now := time.time()) < self._next:
            return
        self._next = now + _LOOK_SECONDS
        for session in islice(self._batch.running, _SAMPLE):
            stored = self._connection.archive.reader.last_of(session, "request_failed")
            event = stored and decode(stored)
            if stored and isinstance(event, RequestFailed) and stored.at + (event.retry_in or 0) > now:
                task, why = self._batch.by_session[session].task.id, one_line(event.failure.message, 200)
                self._connection.tell(Notice(text=f"Task {one_line(task, 40)} is retrying: {why}"))
                self._next = now + _QUIET_SECONDS
                return
