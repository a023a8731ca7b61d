"""`Alarms` wakes each resting stream when its time has come.

The times are in the store, so the engine holds nothing for a session that sleeps.
"""

import asyncio
import math
import time
from contextlib import suppress

from eventstore.errors import StoreError
from eventstore.reader import Reader
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import AnyHub

_LOOK_SECONDS = 0.5
"""It never sleeps longer, since an alarm may be set meanwhile, and the clock may jump."""
_LEAST_SECONDS = 0.02
_GRACE_SECONDS = 1
_AT_ONCE = 500


class Alarms:
    def __init__(self, reader: Reader, hub: AnyHub) -> None:
        self._reader, self._hub = reader, hub

    @property
    def next(self) -> float:
        """When the earliest alarm rings. While the database is away, it may be now."""
        with suppress(StoreError):
            return self._reader.next_alarm() or math.inf
        return time.time() + _LOOK_SECONDS

    async def keep(self) -> None:
        # The command that started the engine goes first: it may bring keys, or call off what is overdue.
        await asyncio.sleep(_GRACE_SECONDS)
        while True:
            if (pause := self.next - time.time()) <= 0:
                with suppress(StoreError, StoreLost):
                    await self.ring()
            await asyncio.sleep(min(_LOOK_SECONDS, max(_LEAST_SECONDS, pause)))

    async def ring(self) -> None:
        if streams := self._reader.alarms(now := time.time(), _AT_ONCE):
            await self._hub.ring(list(streams), now)
