"""Sending commands to the engine, and waiting for what they do."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from eventstore.records import Envelope
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.record import Catalogue, Record
from orchestrator.queries.archive import SESSION_ID_LENGTH, Archive
from orchestrator.transport.link import Link, Watch
from orchestrator.transport.wire import Delta
from orchestrator.verbs.verb import Notice, Observer, Update

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_POLL = 0.25
_CHECK_ENGINE = 1.0


def new_session_id() -> str:
    return secrets.token_hex(SESSION_ID_LENGTH // 2)


def envelope(catalogue: Catalogue[R], stream: str, command: R) -> Envelope:
    return catalogue.envelope(secrets.token_hex(12), stream, command)


@dataclass(frozen=True)
class Connection:
    """What a verb's handler works with, for the length of one call."""

    home: Path
    env: Mapping[str, str] = field(repr=False)
    archive: Archive
    link: Link
    observer: Observer | None = None

    def observed_by(self, observer: Observer | None) -> Self:
        return replace(self, observer=observer)

    def tell(self, update: Update) -> None:
        if self.observer:
            self.observer(update)

    def env_for(self, session: str) -> Mapping[str, str] | None:
        """This environment, unless it would take its key away from a session that others started."""
        key = self.archive.info(session).key
        return self.env if key is None or self.env.get(key) else None

    def outcome(self, sent: Envelope) -> dict[str, Any] | None:
        """`after` and `seq` bound the events that the command made. Raises BadInput if it was rejected."""
        outcome = self.archive.reader.outcome(sent.id)
        if outcome and "error" in outcome:
            raise BadInput(outcome["error"])
        return outcome

    def apply(self, envelopes: Sequence[Envelope], env: Mapping[str, str] | None = None) -> dict[str, Any]:
        """Sends commands to one stream, and returns the last one's outcome once it is applied."""
        stream = envelopes[-1].stream

        def applied() -> dict[str, Any] | None:
            with self.archive.reader.snapshot():
                outcomes = [self.outcome(each) for each in envelopes]
                if outcomes[-1] is None:
                    self.require_progress(stream)
            return outcomes[-1]

        with self.link.watch([stream]) as watch:
            self.link.send(envelopes, env=env)
            return self.until(watch, stream, applied)

    def require_progress(self, stream: str) -> None:
        """Raises if a queued command cannot reach a safe point without the user."""
        from orchestrator.verbs.follow import Stopped, blocker

        head = self.archive.reader.head(stream)
        if head and head.parked:
            raise SegueError(head.parked)
        if self.archive.reader.listing_row(stream) and (blocked := blocker(self.archive, stream)):
            raise Stopped(blocked, "The command is queued, and will be applied once that is settled.")

    def until(
        self,
        watch: Watch,
        stream: str,
        look: Callable[[], T | None],
        on_delta: Callable[[Delta], None] | None = None,
    ) -> T:
        """Calls `look` at each sign of change until it finds something, and restarts an engine that dies."""
        checked, problem = time.monotonic() - _CHECK_ENGINE, None
        while (found := look()) is None:
            if watch.problem != problem and (problem := watch.problem):
                self.tell(Notice(text=problem))
            if time.monotonic() - checked >= _CHECK_ENGINE:
                self._keep_going(stream)
                checked = time.monotonic()
            for delta in watch.poll(_POLL):
                if on_delta:
                    # The events before a delta come first, such as the request that it belongs to.
                    if (found := look()) is not None:
                        return found
                    on_delta(delta)
        return found

    def _keep_going(self, stream: str) -> None:
        if self.link.running():
            return
        if self.link.files.stopped.exists():
            raise SegueError(f"The engine was stopped. `segue wait {stream}` goes on from here.")
        self.link.resume(stream, self.env)
