"""`Hub` is the store actor's interface: it commits writes, wakes sessions and relays live text.

It also applies the request rate limits that sessions share.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from eventstore.errors import StoreError
from eventstore.records import (
    Activation,
    Amount,
    BudgetRefusal,
    Commit,
    Envelope,
    InboxEntry,
    ListingRow,
    Signal,
    StoredEvent,
)
from eventstore.writer import Writer
from orchestrator.engine.group_commit import GroupCommit, Locks
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.pacing import Pacing
from orchestrator.engine.sharing import LEASE_SECONDS, Sharing
from orchestrator.model.engine import Delta, Erase, Install, Job, Relist, Scrub
from orchestrator.model.listing import Info
from orchestrator.model.ports import Committed, Ticket
from orchestrator.queries import listing, purge, restore
from orchestrator.system.tasks import spawn

FRAME_SECONDS = 0.04
"""Viewers are notified of a busy stream at most this often, so that watching does not slow it."""
MAX_DELTAS = 10_000
SCRUB_SHARE = 0.02
"""The share of its time that the store gives to scrubbing after expiry and `run` tokens' purges."""
BUDGET_TRIES_PER_MINUTE = 2400
"""Limits the retries of sessions that wait for a budget, which would otherwise starve the running ones."""


class Notices(NamedTuple):
    woken: list[str]
    """Streams that got a command."""
    changed: list[str]
    """Watched streams that committed."""
    deltas: list[Delta]
    problem: str | None
    """Why nothing can be written at present."""


class Hub:
    def __init__(self, writer: Writer, engine: str | None = None, retry_seconds: float = 1) -> None:
        """`engine` is this engine's name, if the database may be shared with others."""
        self.writer, self._engine = writer, engine
        self._sharing = Sharing(writer, engine) if engine else None
        self._watched_elsewhere: dict[str, float] = {}
        """The streams that other engines' clients watch, each with its expiry time."""
        self._unsent: list[Delta] = []
        self.problem: str | None = None
        self._group = GroupCommit(writer, self._report, retry_seconds)
        self._listening: asyncio.Task[None] | None = None
        self._pacing = Pacing()
        self._watched: set[str] = set()
        self._woken: dict[str, None] = {}
        self._changed: set[str] = set()
        self._deltas: list[Delta] = []
        self._news = asyncio.Event()
        self._frame_due: asyncio.Handle | None = None
        self._next_frame = 0.0
        self._next_scrub = 0.0

    async def activate(self, stream: str, known: bytes | None = None, snapshot: str = "") -> Activation:
        return await self._group.write(
            lambda: self.writer.activate(stream, known, self._engine, snapshot), Locks([stream])
        )

    async def ring(self, streams: Sequence[str], now: float) -> None:
        await self._group.write(
            lambda: self._route(self.writer.ring(streams, now)), Locks(streams), self._wake
        )

    async def take_bookmark(self, name: str, start: int, seconds: float) -> int | None:
        take = partial(self.writer.take_bookmark, name, start, self._engine or "", seconds)
        return await self._group.write(take, Locks())

    async def move_bookmark(self, name: str, position: int) -> None:
        await self._group.write(partial(self.writer.move_bookmark, name, position), Locks())

    async def commit(self, commit: Commit, tickets: Sequence[Ticket] = ()) -> Committed:
        def work() -> tuple[list[InboxEntry], list[str], list[float]]:
            arrived, woken = self.writer.commit(commit)
            if self._sharing and commit.release and not arrived:
                self._sharing.rest(commit.stream)
            if commit.stream in self._watched_elsewhere:
                self.writer.signal(Signal("changed", commit.stream, commit.release))
            return arrived, self._route(woken), list(map(self._take_turn, tickets))

        def announce(result: tuple[list[InboxEntry], list[str], list[float]]) -> None:
            self._wake(result[1])
            self._note_change(commit.stream, at_once=commit.release)
            for stored in commit.events:
                if stored.topic:  # Programs watch the start of the topics that announce their calls.
                    self._note_change(stored.topic.partition("/")[0], at_once=True)

        touches = Locks(
            [commit.stream, *_streams(commit.envelopes)],
            [*commit.caps, *(name for charge in commit.charges for name in charge.budgets)],
            [ticket.endpoint for ticket in tickets if ticket.per_minute],
        )
        arrived, _, delays = await self._group.write(work, touches, announce)
        watched = commit.stream in self._watched or commit.stream in self._watched_elsewhere
        return Committed(arrived, delays, watched)

    def _route(self, woken: list[str]) -> list[str]:
        return self._sharing.route(woken) if self._sharing else woken

    def _take_turn(self, ticket: Ticket) -> float:
        held = self._pacing.delay(Ticket(ticket.endpoint, None), asyncio.get_running_loop().time())
        if not ticket.per_minute:
            return held
        return self.writer.take_turn(ticket.endpoint, 60 / ticket.per_minute, held)

    async def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> BudgetRefusal | None:
        refusal = await self._group.write(
            lambda: self.writer.reserve(stream, epoch, number, budgets, need), Locks([stream], budgets)
        )
        if refusal and refusal.kind == "wait":
            turn = Ticket(refusal.budget, BUDGET_TRIES_PER_MINUTE)
            return refusal._replace(retry_in=self._pacing.delay(turn, asyncio.get_running_loop().time()))
        return refusal

    async def inbox(self, stream: str, after: int) -> Sequence[InboxEntry]:
        return await self._group.read(lambda: self.writer.inbox(stream, after))

    async def lineage(self, stream: str, upto: int) -> Mapping[str, Sequence[StoredEvent]]:
        def query() -> Mapping[str, Sequence[StoredEvent]]:
            wanted = self.writer.sources(stream)
            wanted[stream] = max(upto, wanted.get(stream, 0))
            return {source: self.writer.events(source, upto=last) for source, last in wanted.items()}

        return await self._group.read(query)

    async def events_from(self, stream: str, type: str) -> Sequence[StoredEvent]:
        return await self._group.read(lambda: self.writer.events_from(stream, type))

    async def blob(self, name: str) -> bytes:
        return await self._group.read(lambda: self.writer.blob(name))

    async def topic(self, name: str) -> Sequence[StoredEvent]:
        return await self._group.read(lambda: self.writer.topic(name))

    async def topic_of(self, name: str, owner: str) -> Sequence[StoredEvent]:
        def query() -> Sequence[StoredEvent]:
            events = self.writer.topic_by_stream(name)
            rows = filter(None, map(self.writer.listing_row, {stream for stream, _ in events}))
            owned = {row.stream for row in rows if Info.of(row).owner == owner}
            return [stored for stream, stored in events if stream in owned]

        return await self._group.read(query)

    async def slow(self, endpoint: str, seconds: float) -> None:
        self._pacing.slow(endpoint, asyncio.get_running_loop().time() + seconds)
        await self._group.write(lambda: self.writer.signal(Signal("slow", endpoint, seconds)), Locks())

    async def watched(self) -> frozenset[str]:
        return frozenset(self._watched).union(self._watched_elsewhere)

    def show(self, stream: str, request: int, offset: int, text: str, call: str = "") -> None:
        delta = Delta(stream, request, offset, text, call)
        self._show_here(delta)
        if self._sharing and stream in self._watched_elsewhere and len(self._unsent) < MAX_DELTAS:
            self._unsent.append(delta)
            if len(self._unsent) == 1:
                spawn(self._hint(partial(self._pass_on, self._sharing)))

    def _show_here(self, delta: Delta) -> None:
        if delta.stream in self._watched and len(self._deltas) < MAX_DELTAS:
            self._deltas.append(delta)
            self._schedule_frame()

    def _pass_on(self, sharing: Sharing) -> None:
        deltas, self._unsent = self._unsent, []
        sharing.pass_on(deltas)

    async def _hint(self, work: Callable[[], None]) -> None:
        with suppress(StoreError, StoreLost):
            await self._group.write(work, Locks())

    async def show_all(self, deltas: Sequence[Delta]) -> None:
        for delta in deltas:
            self.show(*delta)

    async def enqueue(
        self, envelopes: Sequence[Envelope], blobs: Mapping[str, bytes] | None = None
    ) -> list[str]:
        """Takes a client's commands, and returns the streams that they woke. Raises `DiskFull`."""

        def work() -> list[str]:
            if blobs:
                self.writer.put_blobs(envelopes[0].stream, blobs)
            return self._route(self.writer.enqueue(envelopes))

        return await self._group.write(work, Locks(_streams(envelopes)), self._wake, patient=False)

    async def park(self, stream: str, reason: str, envelopes: Sequence[Envelope] = ()) -> None:
        def work() -> list[str]:
            if self._engine and self.writer.holder(stream) != self._engine:
                return []
            self.writer.park(stream, reason)
            if self._sharing:
                self._sharing.rest(stream)
            return self._route(self.writer.enqueue(envelopes, stream))

        def announce(woken: list[str]) -> None:
            self._wake(woken)
            self._note_change(stream, at_once=True)

        await self._group.write(work, Locks([stream, *_streams(envelopes)]), announce)

    async def forfeit(self, stream: str) -> None:
        """Counts the reservations of a stream whose process is gone as spent."""
        await self._group.write(lambda: self.writer.forfeit(stream), Locks([stream]))

    async def put_rows(self, listing_rows: Mapping[str, ListingRow]) -> None:
        """Restores rows of the listing. A row that a commit has written meanwhile is newer, and stays."""

        def work() -> None:
            for stream, listing_row in listing_rows.items():
                self.writer.restore_row(stream, listing_row)

        await self._group.write(work, Locks(listing_rows))

    async def renew(self) -> bool:
        """Extends the engine's lease, and returns whether it was still valid."""

        def work() -> bool:
            assert self._sharing
            self._sharing.ask_for(self._watched)
            return self._sharing.renew()

        now = time.monotonic()
        self._watched_elsewhere = {name: end for name, end in self._watched_elsewhere.items() if end > now}
        return await self._group.write(work, Locks())

    async def claim(self, stream: str) -> bool:
        """Takes a stream that no living engine holds."""
        assert self._sharing
        return await self._group.write(partial(self._sharing.adopt, stream), Locks([stream]))

    async def maintain(self, job: Job) -> int:
        match job:
            case Erase(sessions, home, matching, patient):
                with self._scrubbing(patient) as now:
                    return purge.perform(self.writer, sessions, home, matching, now)
            case Scrub(home):
                with self._scrubbing(patient=True) as now:
                    if now:
                        purge.scrub(self.writer, home)
                return 0
            case Relist():
                return listing.rebuild(self.writer)
            case Install(arrivals, blobs):
                return restore.install(self.writer, arrivals, blobs)

    @contextmanager
    def _scrubbing(self, patient: bool) -> Iterator[bool]:
        """Yields whether to scrub now. A scrub stalls every session, so patient ones keep their distance."""
        began = time.monotonic()
        due = not patient or began >= self._next_scrub
        try:
            yield due
        finally:
            if due:
                self._next_scrub = began + (time.monotonic() - began) / SCRUB_SHARE

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        self._group.close()
        if self._engine and not self.problem:  # Otherwise the lease runs out by itself.
            with suppress(StoreError), self.writer.transaction():
                self.writer.resign(self._engine)
        self.writer.close()

    async def watch(self, added: Iterable[str], dropped: Iterable[str] = ()) -> None:
        """Changes the set of streams that clients are watching."""
        self._watched.difference_update(dropped)
        new = set(added) - self._watched
        self._watched |= new
        if (sharing := self._sharing) and new:
            spawn(self._hint(lambda: sharing.ask_for(new)))

    async def notices(self, timeout: float | None = None) -> Notices:
        """Returns what happened since the last call, waiting up to `timeout`. Only one caller may use it."""
        self._listening = self._listening or spawn(self._listen())
        if not self._news.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._news.wait()
        self._news.clear()
        if self._frame_due:
            self._frame_due.cancel()
            self._frame_due = None
        self._next_frame = asyncio.get_running_loop().time() + FRAME_SECONDS
        notices = Notices(list(self._woken), list(self._changed), self._deltas, self.problem)
        self._woken, self._changed, self._deltas = {}, set(), []
        return notices

    def _wake(self, streams: Sequence[str]) -> None:
        if streams:
            self._woken.update(dict.fromkeys(streams))
            self._news.set()

    def _note_change(self, stream: str, *, at_once: bool) -> None:
        if stream in self._watched:
            self._changed.add(stream)
            if at_once:
                self._news.set()
            else:
                self._schedule_frame()

    def _schedule_frame(self) -> None:
        if self._frame_due is None:
            self._frame_due = asyncio.get_running_loop().call_at(self._next_frame, self._news.set)

    async def _listen(self) -> None:
        """Handles signals from the other engines on this database."""
        async for signal in self.writer.signals():
            match signal.kind:
                case "woken":
                    self._wake([signal.name])
                case "listening":
                    self._wake(await self._group.read(lambda: self.writer.due(self._engine)))
                case "watched":
                    self._watched_elsewhere |= dict.fromkeys(signal.value, time.monotonic() + LEASE_SECONDS)
                case "changed":
                    self._note_change(signal.name, at_once=signal.value)
                case "wrote":
                    self._show_here(Delta(signal.name, *signal.value))
                case "slow":
                    self._pacing.slow(signal.name, asyncio.get_running_loop().time() + signal.value)

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._news.set()


def _streams(envelopes: Iterable[Envelope]) -> list[str]:
    return [envelope.stream for envelope in envelopes]
