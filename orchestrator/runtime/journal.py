"""One activation of a session: its draft, its inbox and its commits."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

from eventstore.codec import digest, pack
from eventstore.errors import Unreadable
from eventstore.records import Queued, Stored
from orchestrator.model.ports import Store, Ticket
from orchestrator.session.commands import COMMANDS, Command, Interrupt
from orchestrator.session.draft import Draft
from orchestrator.session.fold import Lineage
from orchestrator.session.listing import listing_row
from orchestrator.session.state import State
from orchestrator.system.tokenizer import TOKENIZER


class Journal:
    def __init__(
        self, store: Store, state: State, epoch: int, sources: Mapping[str, Sequence[Stored]]
    ) -> None:
        self.store, self.state = store, state
        self._sources = dict(sources)
        self.lineage = Lineage(lambda stream, at: self._sources.get(stream, ())[:at])
        self.draft = Draft(state, epoch, self.lineage.resolve, time.time, TOKENIZER)
        self.epoch = epoch
        self.inbox: dict[str, Command] = {}
        """Open commands by id, in order of arrival."""
        self.received = 0
        self.on_interrupt: Callable[[], None] = lambda: None
        self.watched = False
        self.tip: bytes | None = None
        """The digest of the last committed event."""
        self._seen = 0
        self._turn = asyncio.Lock()

    @classmethod
    async def open(cls, store: Store, stream: str, earlier: "Journal | None") -> Self:
        """Takes the stream over. The state of `earlier` is reused if nothing was written since."""
        activation = await store.activate(stream, earlier.tip if earlier else None)
        if activation.resumed and earlier:
            journal = cls(store, earlier.state, activation.epoch, {})
            journal.tip = earlier.tip
        else:
            journal = cls(store, State(stream), activation.epoch, activation.sources)
            journal.lineage.fold(journal.state, activation.events)
            journal.draft = Draft(
                journal.state, activation.epoch, journal.lineage.resolve, time.time, TOKENIZER
            )
            journal.tip = digest(stream, activation.events[-1]) if activation.events else None
        journal._receive(activation.inbox)
        return journal

    async def fetch(self, stream: str, at: int) -> None:
        """Lets `lineage` resolve another session up to `at`."""
        for name, events in (await self.store.lineage(stream, at)).items():
            self._sources[name] = max(self._sources.get(name, ()), events, key=len)

    async def peek(self, stream: str) -> State:
        """Another session as it is now."""
        found = await self.store.lineage(stream, 2**62)
        lineage = Lineage(lambda name, at: found[name][:at])
        return lineage.fold(State(stream), found.get(stream, ()))

    async def read_mail(self) -> None:
        self._receive(await self.store.inbox(self.state.id, self._seen))

    def settle(self, command: str, outcome: Mapping[str, object]) -> None:
        self.inbox.pop(command, None)
        self.draft.commit.settled.append((command, pack(outcome)))

    async def commit(self, tickets: Sequence[Ticket] = (), *, release: bool = False) -> Sequence[float]:
        """Returns once the draft is on disk, with the seconds to wait before each ticket's request."""
        # An interrupt cancels the caller. The write is seen through, or the state would be a guess.
        return await asyncio.shield(self._commit(tickets, release))

    async def _commit(self, tickets: Sequence[Ticket], release: bool) -> Sequence[float]:
        async with self._turn:
            commit = self.draft.take()
            if not (commit.events or commit.settled or tickets or release):
                return ()
            commit.seen, commit.release = self._seen, release
            if commit.events:
                commit.listing_row = listing_row(self.state)
            done = await self.store.commit(commit, tickets)
            if commit.events:
                self.tip = digest(commit.stream, commit.events[-1])
            self.watched = done.watched
            self._receive(done.arrived)
            return done.delays

    def _receive(self, envelopes: Iterable[Queued]) -> None:
        for position, envelope in envelopes:
            if position <= self._seen:
                continue
            self._seen, self.received = position, self.received + 1
            try:
                self.inbox[envelope.id] = COMMANDS.decode(envelope.type, envelope.version, envelope.body)
            except Unreadable as error:
                self.settle(envelope.id, {"error": str(error)})
            if isinstance(self.inbox.get(envelope.id), Interrupt):
                self.on_interrupt()
