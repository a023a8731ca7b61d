"""This module holds the run loop that all streams share: apply commands, perform effects, commit."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from eventstore.codec import digest, pack
from eventstore.errors import Unreadable
from eventstore.records import Activation, Commit, InboxEntry, ListingRow
from orchestrator.model.errors import BadInput, rejected
from orchestrator.model.ports import Store, Ticket
from orchestrator.model.record import Catalogue, Record, signed, signer

C = TypeVar("C", bound=Record)


class Stream(ABC, Generic[C]):
    """An event stream, as held by its single writer. A subclass supplies the state and the decisions."""

    snapshot = ""
    """The type of event that holds the whole state, if there is one. Loading starts at the latest."""

    def __init__(self, name: str, store: Store, commands: Catalogue[C]) -> None:
        self.name, self.store, self._commands = name, store, commands
        self.unsaved = Commit(name, 0, 0)
        self.inbox: dict[str, C] = {}
        """Open commands by id, in order of arrival."""
        self._signers: dict[str, str | None] = {}
        self.watched = False
        self.epoch, self._seen, self._released = 0, 0, False
        self._tip: bytes | None = None
        self._writing = asyncio.Lock()
        self._failure: Exception | None = None

    @abstractmethod
    def load(self, activation: Activation) -> None:
        """Folds the state from the log."""

    @abstractmethod
    async def apply(self, command: C) -> Mapping[str, object] | None:
        """Adds what the command causes to `unsaved`, or raises BadInput and adds nothing.

        Whatever it returns is added to the command's outcome.
        """

    def next_command(self) -> str | None:
        return next(iter(self.inbox), None)

    async def work(self) -> bool:
        """Does what is due besides commands, and returns whether anything was."""
        return False

    def alarm(self, now: float) -> float | None:
        """Returns when the stream next has work to do by itself, given that it had none at `now`."""
        return None

    def listing_row(self) -> ListingRow | None:
        return None

    @property
    def seq(self) -> int:
        return self.unsaved.expected + len(self.unsaved.events)

    async def take_over(self) -> None:
        """Becomes the stream's writer. The state in memory is reused if nobody has written since."""
        known, self._released = self._tip if self._released else None, False
        activation = await self.store.activate(self.name, known, self.snapshot)
        seq, events = self.seq, activation.events
        if not activation.resumed:
            self.load(activation)
            seq, self._tip = (events[-1].seq, digest(self.name, events[-1])) if events else (0, None)
        self.epoch, self.inbox, self._seen, self._failure = activation.epoch, {}, 0, None
        self.unsaved = Commit(self.name, self.epoch, seq)
        self.receive(activation.inbox)

    async def run(self, work: Callable[[], Awaitable[bool]] | None = None) -> None:
        """Runs until nothing is left to do. `work` performs one effect, or returns False if there is none."""
        while not self._released:
            began = time.time()
            while (name := self.next_command()) is not None:
                await self.process(name)
            if not await (work or self.work)():
                seen, self.unsaved.alarm = self._seen, self.alarm(began)
                await self.commit(release=True)
                self._released = self._seen == seen

    async def process(self, name: str, command: C | None = None) -> None:
        """Applies and settles a command of the inbox. `command` is a vetted copy to use instead."""
        before, token = self.seq, self._signers.get(name)
        posted = {each.id for each in self.unsaved.envelopes} if token else set()
        try:
            more = await self.apply(command or self.inbox[name])
        except BadInput as error:
            self.settle(name, rejected(error))
        else:
            if token:
                self._sign(token, before, posted)
            self.settle(name, {"after": before, "seq": self.seq, **(more or {})})

    def _sign(self, token: str, after: int, posted: Container[str]) -> None:
        """Attributes the events and outgoing commands that a command just caused to its network token."""
        events, envelopes = self.unsaved.events, self.unsaved.envelopes
        events[:] = [it._replace(body=signed(it.body, token)) if it.seq > after else it for it in events]
        envelopes[:] = [
            it if it.id in posted else it._replace(body=signed(it.body, token)) for it in envelopes
        ]

    async def read_inbox(self) -> None:
        self.receive(await self.store.inbox(self.name, self._seen))

    async def commit(self, tickets: Sequence[Ticket] = (), *, release: bool = False) -> Sequence[float]:
        """Returns once `unsaved` is on disk, with the seconds to wait before each ticket's request."""
        # An interrupt cancels the caller. The write must still finish, or its outcome would be unknown.
        return await asyncio.shield(self._commit(tickets, release))

    async def _commit(self, tickets: Sequence[Ticket], release: bool) -> Sequence[float]:
        async with self._writing:
            if self._failure:  # This caller's events may have been in the commit that failed.
                raise self._failure
            commit = self.unsaved
            if not (commit.events or commit.settled or tickets or release):
                return ()
            self.unsaved = Commit(self.name, commit.epoch, self.seq)
            commit.seen, commit.release = self._seen, release
            if commit.events:
                commit.listing_row, self._tip = self.listing_row(), digest(self.name, commit.events[-1])
            try:
                done = await self.store.commit(commit, tickets)
            except Exception as error:
                self._failure = error
                raise
            self.watched = done.watched
            self.receive(done.arrived)
            return done.delays

    def receive(self, arrived: Iterable[InboxEntry]) -> None:
        for position, envelope in arrived:
            if position > self._seen:
                self._seen = position
                try:
                    self.inbox[envelope.id] = self._commands.decode(
                        envelope.type, envelope.version, envelope.body
                    )
                    self._signers[envelope.id] = signer(envelope.body)
                except Unreadable as error:
                    self.settle(envelope.id, {"error": str(error)})

    def settle(self, command: str, outcome: Mapping[str, object]) -> None:
        self.inbox.pop(command, None)
        self._signers.pop(command, None)
        self.unsaved.settled.append((command, pack(outcome)))
