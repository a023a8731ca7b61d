"""This module runs the streams that have no effects and no clock, such as tabs, batches and tokens."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from eventstore.records import Activation, Commit, StoredEvent
from orchestrator.batch import events as batch
from orchestrator.batch.decide import decide, follow_up
from orchestrator.batch.state import Batch, evolve
from orchestrator.model import parking
from orchestrator.model.ports import Store
from orchestrator.model.record import Catalogue, Record
from orchestrator.runtime.loop import C, Stream
from orchestrator.tabs import workspace as tabs
from orchestrator.tokens import register as tokens

S = TypeVar("S")
E = TypeVar("E", bound=Record)


@dataclass(frozen=True)
class Kind(Generic[S, E, C]):
    new: Callable[[str], S]
    events: Catalogue[E]
    commands: Catalogue[C]
    decide: Callable[[S, C], Iterable[E]]
    evolve: Callable[[S, E], None]
    follow_up: Callable[[S, E, Commit], None] = lambda *_: None


TABS = Kind(lambda _: tabs.TabList(), tabs.EVENTS, tabs.COMMANDS, tabs.decide, tabs.evolve)
TOKENS = Kind(lambda _: tokens.Register(), tokens.EVENTS, tokens.COMMANDS, tokens.decide, tokens.evolve)
PARKED = Kind(lambda _: None, parking.EVENTS, parking.COMMANDS, lambda _, it: [it], lambda *_: None)
BATCH = Kind(Batch, batch.EVENTS, batch.COMMANDS, decide, evolve, follow_up)


class Plain(Stream[C], Generic[S, E, C]):
    def __init__(self, name: str, store: Store, kind: Kind[S, E, C]) -> None:
        super().__init__(name, store, kind.commands)
        self._kind = kind

    def load(self, activation: Activation) -> None:
        self._state = self._kind.new(self.name)
        for stored in activation.events:
            self._kind.evolve(self._state, self._kind.events.decode(stored.type, stored.version, stored.body))

    async def apply(self, command: C) -> None:
        for event in self._kind.decide(self._state, command):
            self._kind.evolve(self._state, event)
            self._kind.follow_up(self._state, event, self.unsaved)
            name, version, body = self._kind.events.encode(event)
            self.unsaved.events.append(StoredEvent(self.seq + 1, name, version, time.time(), body))
