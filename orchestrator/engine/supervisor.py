"""`Supervisor` runs every stream that has pending work, and restarts it after a crash."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from eventstore.errors import Unavailable
from eventstore.reader import Reader
from orchestrator.engine import streams
from orchestrator.engine.lease import Lease
from orchestrator.engine.outcomes import FailureCount, RunResult, StoreLost
from orchestrator.engine.pool import Pool, Requirements
from orchestrator.engine.remote_hub import AnyHub
from orchestrator.queries.listing import missing_rows, unindexed_rows
from orchestrator.system.tasks import spawn

log = logging.getLogger("segue")


class Supervisor:
    def __init__(
        self,
        reader: Reader,
        store: AnyHub,
        pool: Pool,
        sharing: Callable[[str], Awaitable[frozenset[str]]],
        lease: Lease | None = None,
    ) -> None:
        """`sharing` names the nodes that have a directory."""
        self._reader, self._store, self._pool, self._sharing = reader, store, pool, sharing
        self._lease, self.engine = lease, lease.engine if lease else None
        self.active: dict[str, asyncio.Task[None]] = {}

    def wake(self, woken: Iterable[str]) -> None:
        for stream in woken:
            if stream in self.active:
                with suppress(Unavailable):  # It finds its commands at its next commit.
                    self._pool.wake(stream)
                    if self._pool.is_queued(stream) and self._interrupted(stream):
                        self._pool.hurry(stream)
            else:
                self.active[stream] = spawn(self._run_until_idle(stream))

    def wake_all(self) -> None:
        with suppress(Unavailable):
            self.wake(self._reader.due(self.engine))

    def close(self) -> None:
        for task in self.active.values():
            task.cancel()

    def _interrupted(self, stream: str) -> bool:
        return any(envelope.type == "interrupt" for _, envelope in self._reader.inbox(stream))

    def catch_up(self) -> None:
        """Wakes the streams that the log shows as due, since a wake-up can be lost or never sent.

        It also tells the pool which sessions only wait for a Python tool.
        """
        with suppress(Unavailable):
            self.wake([stream for stream in self._reader.due(self.engine) if stream not in self.active])
            self._pool.note_waits(partial(streams.waits_for_program, self._reader))

    async def _run_until_idle(self, stream: str) -> None:
        strikes = FailureCount()
        interrupted = False
        try:
            while (before := self._reader.head(stream)) and before.due:
                if self._lease and not await self._lease.secure(stream):
                    break
                ending = await self._run(stream, alone=strikes.alone, first=interrupted)
                after = self._reader.head(stream) or before
                interrupted = ending.kind != "released"
                if ending.kind in ("crashed", "failed"):
                    log.warning("%s %s: %s", stream, ending.kind, ending.reason)
                if reason := strikes.verdict(ending, after.seq - before.seq):
                    log.warning("%s is parked. %s", stream, reason)
                    envelopes = streams.commands_on_parking(self._reader, stream, reason)
                    with suppress(StoreLost):
                        await self._store.park(stream, reason, envelopes)
                    strikes = FailureCount()
                elif after.due and after.seq == before.seq and ending.kind != "crashed":
                    await asyncio.sleep(0.05)
        except Unavailable:
            pass  # It stays due, so `catch_up` finds it when the database is back.
        finally:
            del self.active[stream]

    async def _run(self, stream: str, *, alone: bool, first: bool) -> RunResult:
        try:
            if not streams.is_session(stream):
                await streams.apply_commands(stream, self._store)
                return RunResult("released")
            # Settle leftover budget reservations now. Sessions waiting on them could fill every actor.
            if self._reader.has_holds(stream):
                await self._store.forfeit(stream)
            directory, share, task = streams.placement(self._reader, stream)
        except Unavailable:
            return RunResult("dropped")
        except Exception as error:
            return RunResult.of_error(stream, error)
        nodes = await self._sharing(directory) if directory else None
        need = Requirements(1 if alone else max(share, 1), nodes, self._interrupted(stream), alone, task)
        return await self._pool.run(stream, need, first=first)

    async def restore_listing(self) -> None:
        """Rebuilds whatever the listing and its index lack."""
        rows = iter((missing_rows(self._reader) | unindexed_rows(self._reader)).items())
        while some := dict(islice(rows, 200)):
            await self._store.put_rows(some)
