"""`SessionActor` is the Ray actor that runs sessions, by passing each call to a `Worker`."""

import gc
import os
import signal
from pathlib import Path

from platformdirs import user_cache_path

from actors.scatter import RayHost
from actors.store import StoreAddress
from orchestrator.engine.outcomes import CachedSessions, RunResult


class SessionActor:
    """An environment arrives in chunks, for the reason given at `process.env_chunks`."""

    def __init__(self, store: StoreAddress, scratch: Path | None) -> None:
        # The driver imports this module too, and has no use for the runner.
        from orchestrator.engine.worker import Worker

        self._host = RayHost(scratch or user_cache_path("segue") / "scratch")
        self._worker = Worker(store.hub(), self._host)

    async def ready(self, nodes: list[str]) -> int:
        self._host.use(nodes)
        # Ray blocks these, and every tool would inherit that from this thread.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
        gc.freeze()
        # By default, a crowd spends a fifth of its CPU on young objects. Only a full collection frees a
        # session that has ended, so those must not become as rare.
        gc.set_threshold(20_000, 2, 3)
        return os.getpid()

    async def warm(self) -> None:
        self._worker.warm()

    async def run(self, stream: str, *env: bytes) -> tuple[RunResult, CachedSessions]:
        return await self._worker.run(stream, b"".join(env))

    async def wake(self, stream: str, *env: bytes) -> None:
        self._worker.wake(stream, b"".join(env))

    async def ping(self, nodes: list[str]) -> CachedSessions:
        self._host.use(nodes)
        return self._worker.kept()
