"""The store as running streams see it: group commit, wake-ups, live text and shared request limits.

It runs on one event loop, with no threads. While a sync blocks that loop, further writes pile up behind it
and become the next group, so a lone write never waits for company.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from eventstore.errors import DiskFull
from eventstore.records import Activation, Amount, Commit, Envelope, ListingRow, Queued, Refusal, Stored
from eventstore.writer import Writer
from orchestrator.engine import jobs
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.pacing import Pacing
from orchestrator.model.engine import Delta, Job
from orchestrator.model.ports import Committed, Ticket

T = TypeVar("T")

FRAME_SECONDS = 0.04
"""Viewers hear of a busy stream at most this often, so that watching does not slow it."""
MAX_DELTAS = 10_000
BUDGET_TRIES_PER_MINUTE = 2400
"""Sessions that wait for room in a budget take turns to ask, or a crowd would starve those at work."""


class Notices(NamedTuple):
    woken: list[str]
    """Streams that got a command."""
    changed: list[str]
    """Watched streams that committed."""
    deltas: list[Delta]
    problem: str | None
    """Why nothing can be written at present."""


class _Write(NamedTuple):
    work: Callable[[], Any]
    done: asyncio.Future[Any]
    patient: bool
    """It waits for room on a full disk, instead of failing."""


class Hub:
    def __init__(self, writer: Writer, retry_seconds: float = 1) -> None:
        self.writer = writer
        self.problem: str | None = None
        self._retry_seconds = retry_seconds
        self._writes: list[_Write] = []
        self._flush_due: asyncio.Handle | None = None
        self._pacing = Pacing()
        self._watched: frozenset[str] = frozenset()
        self._woken: dict[str, None] = {}
        self._changed: set[str] = set()
        self._deltas: list[Delta] = []
        self._news = asyncio.Event()
        self._frame_due: asyncio.Handle | None = None
        self._next_frame = 0.0
        self._closed = False

    async def activate(self, stream: str, known: bytes | None = None) -> Activation:
        return await self._write(lambda: self.writer.activate(stream, known))

    async def commit(self, commit: Commit, tickets: Sequence[Ticket] = ()) -> Committed:
        def announce(result: tuple[list[Queued], list[str]]) -> None:
            self._wake(result[1])
            self._note_change(commit.stream, at_once=commit.release)

        arrived, _ = await self._write(lambda: self.writer.commit(commit), announce)
        now = asyncio.get_running_loop().time()
        delays = [self._pacing.delay(ticket, now) for ticket in tickets]
        return Committed(arrived, delays, commit.stream in self._watched)

    async def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> Refusal | None:
        refusal = await self._write(lambda: self.writer.reserve(stream, epoch, number, budgets, need))
        if refusal and refusal.kind == "wait":
            turn = Ticket(refusal.budget, BUDGET_TRIES_PER_MINUTE)
            return refusal._replace(retry_in=self._pacing.delay(turn, asyncio.get_running_loop().time()))
        return refusal

    async def inbox(self, stream: str, after: int) -> Sequence[Queued]:
        return self.writer.inbox(stream, after)

    async def lineage(self, stream: str, upto: int) -> Mapping[str, Sequence[Stored]]:
        wanted = self.writer.sources(stream)
        wanted[stream] = max(upto, wanted.get(stream, 0))
        return {source: self.writer.events(source, upto=last) for source, last in wanted.items()}

    async def blob(self, name: str) -> bytes:
        return self.writer.blob(name)

    async def topic(self, name: str) -> Sequence[Stored]:
        return self.writer.topic(name)

    async def slow(self, endpoint: str, seconds: float) -> None:
        self._pacing.slow(endpoint, asyncio.get_running_loop().time() + seconds)

    def show(self, stream: str, request: int, offset: int, text: str) -> None:
        if stream in self._watched and len(self._deltas) < MAX_DELTAS:
            self._deltas.append(Delta(stream, request, offset, text))
            self._schedule_frame()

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
            return self.writer.enqueue(envelopes)

        return await self._write(work, self._wake, patient=False)

    async def park(self, stream: str, reason: str, envelopes: Sequence[Envelope] = ()) -> None:
        def work() -> list[str]:
            self.writer.park(stream, reason)
            return self.writer.enqueue(envelopes, stream)

        def announce(woken: list[str]) -> None:
            self._wake(woken)
            self._note_change(stream, at_once=True)

        await self._write(work, announce)

    async def forfeit(self, stream: str) -> None:
        """Counts the reservations of a stream whose process is gone as spent."""
        await self._write(lambda: self.writer.forfeit(stream))

    async def put_rows(self, listing_rows: Mapping[str, ListingRow]) -> None:
        """Restores lines of the listing. One that a commit has written meanwhile is newer, and stays."""

        def work() -> None:
            for stream, listing_row in listing_rows.items():
                if self.writer.listing_row(stream) is None:
                    self.writer.put_row(stream, listing_row)

        await self._write(work)

    async def maintain(self, job: Job) -> int:
        return jobs.perform(self.writer, job)

    async def close(self) -> None:
        """From now on, to those who write, the store is lost."""
        self._closed = True
        if self._flush_due:
            self._flush_due.cancel()
        for write in self._writes:
            if not write.done.done():
                write.done.set_exception(StoreLost())
        self.writer.close()

    async def watch(self, streams: Iterable[str]) -> None:
        """Names all the streams that anyone is watching."""
        self._watched = frozenset(streams)

    async def notices(self, timeout: float | None = None) -> Notices:
        """What happened since the last call, waiting up to `timeout` for something to. For one listener."""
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

    async def _write(
        self, work: Callable[[], T], announce: Callable[[T], None] | None = None, *, patient: bool = True
    ) -> T:
        """`announce` runs once the write is on disk, even if its caller has gone by then."""
        if self._closed:
            raise StoreLost
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        if announce:
            done.add_done_callback(lambda _: done.cancelled() or done.exception() or announce(done.result()))
        self._writes.append(_Write(work, done, patient))
        if self._flush_due is None:
            self._flush_due = loop.call_soon(self._flush)
        return await done

    def _flush(self) -> None:
        self._flush_due = None
        group = [write for write in self._writes if not write.done.cancelled()]
        self._writes = []
        try:
            with self.writer.transaction():
                outcomes = [self._attempt(write.work) for write in group]
        except DiskFull as error:
            self._wait_for_room(group, error)
            return
        except Exception as error:
            outcomes = [(None, error)] * len(group)
        self._report(None)
        for write, (result, failure) in zip(group, outcomes, strict=True):
            if failure:
                write.done.set_exception(failure)
            else:
                write.done.set_result(result)

    def _attempt(self, work: Callable[[], T]) -> tuple[T | None, Exception | None]:
        try:
            with self.writer.transaction():
                return work(), None
        except Exception as error:
            # SQLite answers some errors by rolling everything back, the earlier writes of this group too.
            if isinstance(error, DiskFull) or not self.writer.in_transaction():
                raise
            return None, error

    def _wait_for_room(self, group: list[_Write], error: DiskFull) -> None:
        self._report(f"{error.reason} Work goes on by itself when there is room.")
        for write in group:
            if write.patient:
                self._writes.append(write)
            else:
                write.done.set_exception(error)
        self._flush_due = asyncio.get_running_loop().call_later(self._retry_seconds, self._flush)

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self._news.set()
