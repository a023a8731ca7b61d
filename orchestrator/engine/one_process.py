"""`OneProcess` hosts the engine without Ray: the store and all actors share one event loop."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from eventstore.location import Location
from eventstore.opening import open_writer
from orchestrator.engine.cluster import Node
from orchestrator.engine.hub import Hub
from orchestrator.engine.outcomes import CachedSessions, RunResult
from orchestrator.engine.pool import Died
from orchestrator.engine.sharing import engine_name
from orchestrator.engine.worker import Worker, make_call
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.ports import ModelCall
from orchestrator.model.remote import RemoteCall, RemoteResult, TaskLost
from orchestrator.system.process import run_program
from orchestrator.system.tasks import spawn


class OneProcess:
    """Implements `Cluster`, and also its sessions' `Host`."""

    address: str | None = None
    home = "here"

    def __init__(self, state: Path, location: Location) -> None:
        self._hub = Hub(open_writer(location), engine_name(location))
        self._scratch = state / "scratch"
        self._actors: set[_Actor] = set()
        self._cores = asyncio.Semaphore(os.cpu_count() or 1)
        self.store_pid = os.getpid()
        self.nodes = {self.home: Node(self.home, "127.0.0.1", os.cpu_count() or 1, "ready")}

    async def open_store(self) -> Hub:
        return self._hub

    def rest(self) -> None:
        """Nothing here runs while the engine is idle."""

    def launch(self, node: str) -> "_Actor":
        return _Actor(Worker(self._hub, self), self._actors)

    async def sharing(self, directory: str) -> frozenset[str]:
        return frozenset(self.nodes)

    async def follow(self, changed: Callable[[], None]) -> None:
        await asyncio.Event().wait()

    async def close(self) -> None:
        await asyncio.gather(*(actor.close() for actor in self._actors))

    @property
    def scratch(self) -> Path:
        self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._scratch

    def scatter(self, calls: Sequence[ModelCall]) -> Sequence[Awaitable[ModelResponse | Failure]]:
        return [spawn(make_call(call)) for call in calls]

    def expect_scatter(self) -> None:
        """There is no worker to get ready."""

    async def run_remote(self, call: RemoteCall, env: Mapping[str, str]) -> RemoteResult:
        """Runs the tool in a child process, as many at once as there are cores. No resource is checked."""
        async with self._cores:
            with tempfile.NamedTemporaryFile(dir=self.scratch) as answer:
                argv = [sys.executable, "-P", "-m", "orchestrator.client.remote_task", answer.name]
                given = call.model_dump_json().encode()
                ended = await run_program(
                    argv, cwd=Path("/"), env=env, timeout=call.remote.deadline, stdin=given
                )
                with suppress(ValueError):
                    return RemoteResult.model_validate_json(answer.read())
        raise TimeoutError if ended.timed_out else TaskLost(f"its process ended with status {ended.status}")


class _Actor:
    def __init__(self, worker: Worker, living: set["_Actor"]) -> None:
        self._worker, self._living = worker, living
        living.add(self)
        self._runs: set[asyncio.Task[tuple[RunResult, CachedSessions]]] = set()

    async def ready(self, nodes: list[str]) -> int:
        return os.getpid()

    async def warm(self) -> None:
        """Preloads nothing, since the calling program may never call a model over HTTP."""

    async def run(self, stream: str, env: bytes) -> tuple[RunResult, CachedSessions]:
        if self in self._living:
            self._runs.add(run := spawn(self._worker.run(stream, env)))
            await asyncio.wait([run])
            self._runs.remove(run)
            if not run.cancelled():
                return run.result()
        raise Died("it was stopped")

    async def ping(self, nodes: list[str]) -> CachedSessions:
        return self._worker.kept()

    def wake(self, stream: str, env: bytes | None) -> None:
        self._worker.wake(stream, env)

    def kill(self) -> None:
        spawn(self.close())

    async def close(self) -> None:
        self._living.discard(self)
        for run in self._runs:
            run.cancel()
        await asyncio.gather(*self._runs, return_exceptions=True)
        await self._worker.close()
