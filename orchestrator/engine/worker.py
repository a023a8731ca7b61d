"""`Worker` runs sessions inside one actor, and keeps the most recent ones in memory."""

import asyncio
import gc
import time

from orchestrator.engine.environments import unpacked
from orchestrator.engine.outcomes import CachedSessions, RunResult
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.ports import Host, ModelCall, Store
from orchestrator.providers import api
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.runner import Runner
from orchestrator.system.tasks import spawn

KEPT_IDLE = 4
"""How many idle sessions keep their state in memory, so that their next turn need not read the log."""
KEPT_LIVE = 32
"""How many idle sessions keep their MCP servers and background jobs running."""
KEPT_SECONDS = 30 * 60
STARTS_AT_ONCE, STAGGER_SECONDS = 6, 0.002
"""Sessions that start together would take every step together, and each would wait for all the others."""


class Worker:
    """Each `env` argument holds a session's environments, as `Environments` packs them."""

    def __init__(self, store: Store, host: Host) -> None:
        self._store, self._host = store, host
        self._running: dict[str, Runner] = {}
        self._released: dict[str, tuple[Runner, float]] = {}
        self._starting: dict[str, bytes] = {}
        self._gate = asyncio.Semaphore(STARTS_AT_ONCE)

    def warm(self) -> None:
        """Imports the HTTP libraries. That blocks, so the pool asks only an idle actor."""
        if not (self._running or self._starting):
            api.warm()
            gc.freeze()  # Otherwise every full collection walks their classes, in mid-step.

    async def run(self, stream: str, env: bytes) -> tuple[RunResult, CachedSessions]:
        env = await self._take_turn(stream, env)
        if stream in self._released:
            runner, _ = self._released.pop(stream)
        else:
            runner = Runner(ActiveSession(Journal(stream, self._store), self._host))
        self._running[stream] = runner
        try:
            await runner.run(*unpacked(env))
        except Exception as error:
            ending = RunResult.of_error(stream, error)
        else:
            ending = RunResult("released")
            self._released[stream] = runner, time.monotonic()
        finally:
            if stream not in self._released:
                await asyncio.wait([spawn(runner.close())], timeout=10)
            del self._running[stream]
        return ending, self.kept()

    async def _take_turn(self, stream: str, env: bytes) -> bytes:
        """Returns the session's latest environment, since a command may bring another meanwhile."""
        self._starting[stream] = env
        try:
            await self._gate.acquire()
            asyncio.get_running_loop().call_later(STAGGER_SECONDS, self._gate.release)
            return self._starting[stream]
        finally:
            del self._starting[stream]

    def wake(self, stream: str, env: bytes | None) -> None:
        if env and stream in self._starting:
            self._starting[stream] = env
        elif runner := self._running.get(stream):
            runner.wake(unpacked(env) if env else None)

    async def close(self) -> None:
        """Ends the processes of the released sessions."""
        released, self._released = self._released, {}
        await asyncio.gather(*(runner.close() for runner, _ in released.values()))

    def kept(self) -> CachedSessions:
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


async def make_call(call: ModelCall) -> ModelResponse | Failure:
    await asyncio.sleep(call.delay)
    return await api.call(call.model, call.body, call.key, lambda _: None)
