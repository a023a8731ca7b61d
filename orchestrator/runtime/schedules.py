"""This module runs a schedule's stream. It needs no actor, and its alarm is its next nominal time."""

import time

from eventstore.records import Activation, StoredEvent
from orchestrator.model.ports import Store
from orchestrator.runtime.loop import Stream
from orchestrator.schedule import events as e
from orchestrator.schedule.decide import Decision, is_ready
from orchestrator.schedule.state import fold

SNAPSHOT_EVERY = 500


class ScheduleStream(Stream[e.Command]):
    snapshot = e.SNAPSHOT

    def __init__(self, name: str, store: Store) -> None:
        super().__init__(name, store, e.COMMANDS)

    def load(self, activation: Activation) -> None:
        self._schedule = fold(activation.events)

    def next_command(self) -> str | None:
        return next((name for name, it in self.inbox.items() if is_ready(self._schedule, it)), None)

    def alarm(self, now: float) -> float | None:
        return self._schedule.next

    async def apply(self, command: e.Command) -> None:
        decision = Decision(self.name, self._schedule, time.time())
        decision.apply(command)
        self._keep(decision)

    async def work(self) -> bool:
        decision = Decision(self.name, self._schedule, time.time())
        decision.tick()
        self._keep(decision)
        return bool(decision.events)

    def _keep(self, decision: Decision) -> None:
        self._schedule, events = decision.schedule, decision.events
        is_time = self.seq // SNAPSHOT_EVERY < (self.seq + len(events)) // SNAPSHOT_EVERY
        for event in (*events, *[decision.schedule] * is_time):
            name, version, body = e.EVENTS.encode(event)
            self.unsaved.events.append(StoredEvent(self.seq + 1, name, version, time.time(), body))
        self.unsaved.envelopes += decision.envelopes
