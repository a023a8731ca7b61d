"""The session actor: a process that runs whichever sessions the pool gives it."""

import asyncio
import gc
import logging
import os
import signal
import time
from pathlib import Path

from platformdirs import user_cache_path

from actors.remote_store import RemoteStore, StoreAddress, StoreLost
from actors.scatter import RayHost
from eventstore.errors import Stale, Unreadable
from orchestrator.engine.environments import joined
from orchestrator.engine.outcomes import Ending, Kept
from orchestrator.system.tasks import spawn

KEPT_IDLE = 4
"""Released sessions whose state stays in memory, so that their next turn need not read the log."""
KEPT_LIVE = 32
"""Released sessions whose MCP servers and background jobs keep running."""
KEPT_SECONDS = 30 * 60


class SessionActor:
    def __init__(self, store: StoreAddress, scratch: Path | None) -> None:
        # The driver imports this module too, and has no use for the runner.
        from orchestrator.runtime.runner import Runner

        self._new_runner = Runner
        self._store = RemoteStore(store)
        self._host = RayHost(scratch or user_cache_path("segue") / "scratch")
        self._running: dict[str, Runner] = {}
        self._released: dict[str, tuple[Runner, float]] = {}

    async def ready(self, nodes: list[str]) -> int:
        self._host.use(nodes)
        # Ray blocks these, and every tool would inherit that from this thread.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
        gc.freeze()
        return os.getpid()

    async def warm(self) -> None:
        """Blocks the process for seconds, so the pool asks only when there is nothing else to do."""
        from orchestrator.providers import api

        if not self._running:
            api.warm("anthropic")
            gc.freeze()  # Otherwise every full collection walks the SDK's classes, in mid-step.

    async def run(self, stream: str, *env: bytes) -> tuple[Ending, Kept]:
        if stream in self._released:
            runner, _ = self._released.pop(stream)
        else:
            runner = self._new_runner(stream, self._store, self._host)
        self._running[stream] = runner
        try:
            await runner.run(joined(env))
        except Exception as error:
            ending = _ending(stream, error)
            await asyncio.wait([spawn(runner.close())], timeout=10)
        else:
            ending = Ending("released")
            self._released[stream] = runner, time.monotonic()
        finally:
            del self._running[stream]
        return ending, self._kept()

    async def wake(self, stream: str, *env: bytes) -> None:
        if runner := self._running.get(stream):
            runner.wake(joined(env) if env else None)

    async def ping(self, nodes: list[str]) -> Kept:
        self._host.use(nodes)
        return self._kept()

    def _kept(self) -> Kept:
        room = {False: KEPT_IDLE, True: KEPT_LIVE}
        kept = {}
        for stream, (runner, since) in reversed(list(self._released.items())):
            live = runner.live
            room[live] -= 1
            if room[live] < 0 or time.monotonic() - since > KEPT_SECONDS:
                del self._released[stream]
                spawn(runner.close())
            else:
                kept[stream] = live
        return kept


def _ending(stream: str, error: BaseException) -> Ending:
    match error:
        case BaseExceptionGroup():
            return _ending(stream, error.exceptions[0])
        case Stale() | StoreLost():
            return Ending("dropped")
        case Unreadable():
            return Ending("damaged", str(error))
        case _:
            logging.getLogger("segue").error("%s failed.", stream, exc_info=error)
            return Ending.failure(error)
