"""This module rebuilds a session's state from its stored events."""

from collections.abc import Callable, Iterable, Sequence

from eventstore.errors import Damaged
from eventstore.records import StoredEvent
from orchestrator.model.gc_pause import gc_paused
from orchestrator.session.events import EVENTS, Event
from orchestrator.session.evolve import evolve
from orchestrator.session.state import State


def decode(stored: StoredEvent) -> Event:
    return EVENTS.decode(stored.type, stored.version, stored.body)


class Lineage:
    """Rebuilds sessions, and caches the states of other sessions that they refer to."""

    def __init__(self, events: Callable[[str, int], Sequence[StoredEvent]]) -> None:
        """`events` returns a stream's events up to a sequence number."""
        self._events = events
        self._states: dict[tuple[str, int], State] = {}

    def resolve(self, stream: str, at: int) -> State:
        if (stream, at) not in self._states:
            state = self.fold(State(stream), self._events(stream, at))
            if state.seq != at:
                raise Damaged(f"Event {at} of {stream}, which another session refers to, is missing.")
            self._states[stream, at] = state
        return self._states[stream, at]

    def fold(self, state: State, events: Iterable[StoredEvent]) -> State:
        with gc_paused():
            for stored in events:
                self.apply(state, stored, decode(stored))
        return state

    def apply(self, state: State, stored: StoredEvent, event: Event) -> None:
        try:
            evolve(state, event, stored.at, self.resolve)
        except (AssertionError, LookupError):
            raise Damaged(
                f"Event {stored.seq} of {state.id} ({stored.type}) does not follow from those before it. "
                "Restore a backup, or fork the session from before that event."
            ) from None
