"""`RayProcess` is the pool's handle on one session actor. It turns Ray's failures into `Died`."""

from collections.abc import Awaitable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError

from actors.nodes import on_node
from actors.session import SessionActor
from actors.store import StoreAddress
from orchestrator.engine.outcomes import CachedSessions, RunResult
from orchestrator.engine.pool import Died

# A session mostly waits, so it claims no CPU. Ray must not restart it or repeat a call: the engine decides.
_actor_class: Any = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)(SessionActor)


def env_chunks(env: bytes) -> list[bytes]:
    """Splits the environment, because Ray may spill an argument of over 100 kB to disk, keys and all."""
    return [env[start : start + 2**16] for start in range(0, len(env), 2**16)]


class RayProcess:
    def __init__(self, node: str, store: StoreAddress, scratch: Path | None) -> None:
        self._actor = _actor_class.options(max_concurrency=10_000, **on_node(node)).remote(store, scratch)

    async def ready(self, nodes: list[str]) -> int:
        return int(await _answer(self._actor.ready.remote(nodes)))

    async def warm(self) -> None:
        await _answer(self._actor.warm.remote())

    async def run(self, stream: str, env: bytes) -> tuple[RunResult, CachedSessions]:
        ending, kept = await _answer(self._actor.run.remote(stream, *env_chunks(env)))
        return ending, kept

    async def ping(self, nodes: list[str]) -> CachedSessions:
        return dict(await _answer(self._actor.ping.remote(nodes)))

    def wake(self, stream: str, env: bytes | None) -> None:
        self._actor.wake.remote(stream, *env_chunks(env or b""))

    def kill(self) -> None:
        ray.kill(self._actor)


async def _answer(call: Awaitable[Any]) -> Any:
    try:
        return await call
    except OutOfMemoryError:
        raise Died("its node ran out of memory") from None
    except RayError as error:
        # Ray's messages are long, and only a traceback ends in something that a person can act on.
        text = str(error).strip()
        raise Died(text.splitlines()[-1][:300] if 'File "' in text else "its process was killed") from None
