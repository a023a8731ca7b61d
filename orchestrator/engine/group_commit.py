"""`GroupCommit` batches concurrent writes into one transaction, and retries when the database fails.

It survives a full disk, a lost server and a lost reply to a commit. It runs on one event loop, with no
threads. While a sync blocks that loop, further writes queue up and become the next group, so a lone write is
never delayed.
"""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from eventstore.errors import DiskFull, InDoubt, StoreError, Unavailable
from eventstore.writer import Writer
from orchestrator.engine.outcomes import StoreLost

T = TypeVar("T")

RECONNECT_SECONDS = 0.2


class Locks(NamedTuple):
    """The rows that a write must lock, because another engine may change them too."""

    streams: Collection[str] = ()
    budgets: Collection[str] = ()
    limits: Collection[str] = ()


class _Write(NamedTuple):
    work: Callable[[], Any]
    touches: Locks
    done: asyncio.Future[Any]
    patient: bool
    """It waits for room on a full disk, instead of failing."""


_Outcome = tuple[Any, Exception | None]


class _UncertainCommit(NamedTuple):
    transaction: int
    group: list[_Write]
    outcomes: list[_Outcome]


class GroupCommit:
    def __init__(self, writer: Writer, report: Callable[[str | None], None], retry_seconds: float) -> None:
        """`report` is called with the reason when writes are blocked, and with None when they work."""
        self._writer, self._report, self._retry_seconds = writer, report, retry_seconds
        self._writes: list[_Write] = []
        self._doubt: _UncertainCommit | None = None
        self._due: asyncio.Handle | None = None
        self._closed = False

    async def write(
        self,
        work: Callable[[], T],
        touches: Locks,
        announce: Callable[[T], None] | None = None,
        *,
        patient: bool = True,
    ) -> T:
        """`work` runs again if its transaction did not commit. `announce` runs once it has."""
        if self._closed:
            raise StoreLost
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        if announce:
            done.add_done_callback(lambda _: done.cancelled() or done.exception() or announce(done.result()))
        self._writes.append(_Write(work, touches, done, patient))
        if self._due is None:
            self._due = loop.call_soon(self._flush)
        return await done

    async def read(self, query: Callable[[], T]) -> T:
        while not self._closed:
            with suppress(Unavailable):
                return query()
            await asyncio.sleep(RECONNECT_SECONDS)
        raise StoreLost

    def close(self) -> None:
        """Fails the pending writes, and all later ones, with `StoreLost`."""
        self._closed = True
        if self._due:
            self._due.cancel()
        waiting = self._writes + (self._doubt.group if self._doubt else [])
        _deliver(waiting, [(None, StoreLost())] * len(waiting))

    def _flush(self) -> None:
        self._due = None
        try:
            self._resolve_uncertain()
        except StoreError as error:
            self._wait(error)
            return
        group = [write for write in self._writes if not write.done.cancelled()]
        self._writes = []
        try:
            with self._writer.transaction():
                if group:
                    self._writer.lock(*map(_all, zip(*(write.touches for write in group), strict=True)))
                outcomes = [self._attempt(write.work) for write in group]
        except InDoubt as error:
            self._doubt = _UncertainCommit(error.transaction, group, outcomes)
            self._due = asyncio.get_running_loop().call_soon(self._flush)
            return
        except (DiskFull, Unavailable) as error:
            self._writes = group
            self._wait(error)
            return
        except Exception as error:
            outcomes = [(None, error)] * len(group)
        self._report(None)
        _deliver(group, outcomes)

    def _resolve_uncertain(self) -> None:
        if doubt := self._doubt:
            if self._writer.landed(doubt.transaction):
                _deliver(doubt.group, doubt.outcomes)
            else:
                self._writes[:0] = doubt.group
            self._doubt = None

    def _attempt(self, work: Callable[[], Any]) -> _Outcome:
        try:
            with self._writer.transaction():
                return work(), None
        except Exception as error:
            # SQLite answers some errors by rolling everything back, the earlier writes of this group too.
            if isinstance(error, DiskFull | Unavailable) or not self._writer.in_transaction():
                raise
            return None, error

    def _wait(self, error: StoreError) -> None:
        full = isinstance(error, DiskFull)
        self._report(
            f"{error.reason} Work goes on by itself when {'there is room' if full else 'it answers'}."
        )
        if full:
            refused = [write for write in self._writes if not write.patient]
            self._writes = [write for write in self._writes if write.patient]
            _deliver(refused, [(None, error)] * len(refused))
        seconds = self._retry_seconds if full else RECONNECT_SECONDS
        self._due = asyncio.get_running_loop().call_later(seconds, self._flush)


def _all(names: Collection[Collection[str]]) -> set[str]:
    return set().union(*names)


def _deliver(group: list[_Write], outcomes: list[_Outcome]) -> None:
    for write, (result, failure) in zip(group, outcomes, strict=True):
        if write.done.done():
            continue
        if failure:
            write.done.set_exception(failure)
        else:
            write.done.set_result(result)
