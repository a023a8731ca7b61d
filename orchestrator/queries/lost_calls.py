"""Finds tool calls whose process ended from outside, so that nobody knows what they did."""

from collections.abc import Iterable

from eventstore.reader import Reader
from eventstore.records import StoredEvent
from orchestrator.model.listing import Info
from orchestrator.session.events import ToolFinished
from orchestrator.session.fold import decode


def lost_a_call(reader: Reader, sessions: Iterable[Info]) -> bool:
    return any(_was_lost(it) for info in sessions for it in reader.scan(info.session, ["tool_finished"]))


def _was_lost(stored: StoredEvent) -> bool:
    if b"Outcome unknown" not in stored.body or not isinstance(event := decode(stored), ToolFinished):
        return False
    return event.lost or (event.result.error and "session's time or process" in event.result.text[:200])
