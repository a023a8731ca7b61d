"""`Lease` renews this engine's lease on a shared database, and claims sessions for it.

The driver renews it through the store actor, so the lease expires if either process hangs.
"""

import asyncio
import logging
from contextlib import suppress

from eventstore.errors import StoreError
from eventstore.reader import Reader
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import AnyHub

RENEW_SECONDS = 1

log = logging.getLogger("segue")


class Lease:
    def __init__(self, engine: str, reader: Reader, hub: AnyHub) -> None:
        self.engine, self._reader, self._hub = engine, reader, hub

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            with suppress(StoreLost, StoreError):
                if not await self._hub.renew():
                    log.warning("This engine's lease ran out. Others may have taken its sessions over.")

    async def secure(self, stream: str) -> bool:
        """Returns whether this engine may run the stream, claiming it if no live engine holds it."""
        if holder := self._reader.holder(stream):
            return holder == self.engine
        with suppress(StoreLost):
            return await self._hub.claim(stream)
        return False
