"""`RayHost` runs a session's model calls, such as compaction summaries, in parallel as Ray tasks.

A Ray worker is expensive, so each task makes several calls at once.
"""

import asyncio
import itertools
import os
import time
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from actors.nodes import on_node
from actors.tool_tasks import run_task
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.ports import ModelCall
from orchestrator.model.remote import RemoteCall, RemoteResult
from orchestrator.system.tasks import spawn

TASKS_ON_ONE_NODE = 2
_WARM_SECONDS = 60

# The share of a CPU bounds these processes to four a core.
_OPTIONS: dict[str, Any] = {"num_cpus": 0.25, "max_retries": 0}

CallResult = ModelResponse | Failure


_runner = asyncio.Runner()
"""One loop for all of a worker's tasks, so that its HTTP clients can be used again."""


def _make_calls(calls: list[ModelCall], *keys: str | None) -> Iterator[tuple[int, CallResult]]:
    from orchestrator.engine.worker import make_call

    loop = _runner.get_loop()
    pending = {loop.create_task(make_call(call._replace(key=keys[n]))): n for n, call in enumerate(calls)}
    try:
        while pending:
            # Ray cancels a task by raising in it, which it cannot do while the loop sleeps.
            waiting = asyncio.wait(pending, timeout=0.1, return_when=asyncio.FIRST_COMPLETED)
            ended, _ = loop.run_until_complete(waiting)
            for task in ended:
                yield pending.pop(task), task.result()
    finally:
        for task in pending:
            task.cancel()
        loop.run_until_complete(asyncio.wait([*pending, loop.create_task(asyncio.sleep(0))]))


def _warm() -> None:
    from orchestrator.providers import api

    api.warm()


_calls_task: Any = ray.remote(**_OPTIONS)(_make_calls)
_warm_task: Any = ray.remote(**_OPTIONS)(_warm)


class RayHost:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._nodes: list[str] = []
        self._round_robin = itertools.count(os.getpid())
        self._collectors: dict[asyncio.Task[None], str] = {}
        self._warm_until = 0.0

    @property
    def scratch(self) -> Path:
        self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._scratch

    def use(self, nodes: list[str]) -> None:
        """Sets the nodes that may get tasks, and cancels tasks on others without waiting for Ray."""
        self._nodes = nodes
        for collector, node in self._collectors.items():
            if node not in nodes:
                collector.cancel()

    def expect_scatter(self) -> None:
        if time.monotonic() > self._warm_until:
            self._warm_until = time.monotonic() + _WARM_SECONDS
            for node in self._task_nodes():
                _warm_task.options(**on_node(node)).remote()

    def scatter(self, calls: Sequence[ModelCall]) -> Sequence[Awaitable[CallResult]]:
        loop = asyncio.get_running_loop()
        results: list[asyncio.Future[CallResult]] = [loop.create_future() for _ in calls]
        nodes = self._task_nodes()
        count = min(len(nodes), len(calls))
        for first in range(count):
            node = nodes[next(self._round_robin) % len(nodes)]
            self._send(node, calls[first::count], results[first::count])
        return results

    async def run_remote(self, call: RemoteCall, env: Mapping[str, str]) -> RemoteResult:
        return await run_task(call, env, self._nodes)

    def _task_nodes(self) -> list[str]:
        return self._nodes * TASKS_ON_ONE_NODE if len(self._nodes) == 1 else self._nodes

    def _send(
        self, node: str, calls: Sequence[ModelCall], results: Sequence[asyncio.Future[CallResult]]
    ) -> None:
        # The bodies may be large enough for Ray's object store, so the keys travel apart from them.
        bare = [call._replace(key=None) for call in calls]
        task = _calls_task.options(**on_node(node)).remote(bare, *(call.key for call in calls))

        async def collect() -> None:
            with suppress(RayError):
                async for reference in task:
                    number, result = await reference
                    if not results[number].done():
                        results[number].set_result(result)

        def abandon(_: object) -> None:
            if all(result.done() for result in results) and any(result.cancelled() for result in results):
                collector.cancel()

        def finish(_: object) -> None:
            del self._collectors[collector]
            if collector.cancelled():
                ray.cancel(task)
            for result in results:
                if not result.done():
                    result.set_result(
                        Failure(kind="lost", message="The worker that made this call was lost.")
                    )

        collector = spawn(collect())
        self._collectors[collector] = node
        collector.add_done_callback(finish)
        for result in results:
            result.add_done_callback(abandon)
