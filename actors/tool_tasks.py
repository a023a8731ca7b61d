"""`run_task` runs one call of a `remote=` tool as a Ray task. Only data is sent: the task imports the tool.

Each call gets a process of its own, so it never meets stale code or another caller's environment.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from eventstore.codec import pack, unpack
from orchestrator.model.remote import Declined, RemoteCall, RemoteResult, TaskLost

_GUARD = 'exec 3<&0; (read -r _ <&3; kill -s KILL -- "-$0") &'
_CHECK_SECONDS = 2
_ENV_CHUNK = 2**16
"""Ray may spill a larger argument to disk."""


def _perform(call: bytes, *env: bytes) -> Iterator[bytes]:
    from orchestrator.client.remote_task import perform

    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
    _guard_descendants()
    given = unpack(b"".join(env))
    os.environ.update({name: value for name, value in given.items() if not _is_rays(name)})
    yield b""  # It has its resources.
    yield pack(perform(RemoteCall.model_validate(unpack(call))).model_dump())


def _guard_descendants() -> None:
    """Has the tool's processes killed when this one ends, however it ends. Ray kills only direct children."""
    with suppress(PermissionError):  # It leads a session, and so a group, already.
        os.setpgid(0, 0)
    watched, held = os.pipe()
    subprocess.run(["/bin/sh", "-c", _GUARD, str(os.getpid())], stdin=watched, check=True)
    os.close(watched)
    # A forked child must not keep the pipe open. Its descriptor stays taken, for its own forks' sake.
    os.register_at_fork(after_in_child=partial(os.dup2, os.open(os.devnull, os.O_RDONLY), held, False))


def _is_rays(variable: str) -> bool:
    return variable.startswith("RAY_") or variable.endswith("_VISIBLE_DEVICES")


_task: Any = ray.remote(max_retries=0, max_calls=1)(_perform)


async def run_task(call: RemoteCall, env: Mapping[str, str], usable: Sequence[str]) -> RemoteResult:
    """`usable` has the nodes that may run it."""
    needs = call.remote.resources
    nodes = await _nodes()
    if problem := shortage(needs, [nodes[name] for name in usable if name in nodes]):
        raise Declined(problem)
    options: dict[str, Any] = {"resources": dict(needs), "name": call.tool}
    for option, resource in (("num_cpus", "CPU"), ("num_gpus", "GPU"), ("memory", "memory")):
        options[option] = options["resources"].pop(resource, None)
    if unusable := nodes.keys() - usable:
        options["label_selector"] = {"ray.io/node-id": f"!in({','.join(unusable)})"}
    packed = pack(dict(env))
    chunks = [packed[start : start + _ENV_CHUNK] for start in range(0, len(packed), _ENV_CHUNK)]
    try:
        running = _task.options(**options).remote(pack(call.model_dump()), *chunks)
    except ValueError as error:
        raise Declined(f"Ray refuses its resources: {error}") from None
    started = asyncio.ensure_future(_next(running))
    try:
        while not (await asyncio.wait([started], timeout=_CHECK_SECONDS))[0]:
            if problem := shortage(needs, list((await _nodes()).values())):
                raise TaskLost(f"its node left the cluster. {problem.rstrip('.')}")
        started.result()
        async with asyncio.timeout(call.remote.deadline):
            return RemoteResult.model_validate(unpack(await _next(running)))
    except BaseException:
        started.cancel()
        ray.cancel(running, force=True)
        raise


async def _next(running: Any) -> bytes:
    try:
        return bytes(await (await anext(running)))
    except (RayError, StopAsyncIteration):
        raise TaskLost("its process or its node was lost") from None


async def _nodes() -> dict[str, Mapping[str, float]]:
    return {each["NodeID"]: each["Resources"] for each in await asyncio.to_thread(ray.nodes) if each["Alive"]}


def shortage(needs: Mapping[str, float], nodes: list[Mapping[str, float]]) -> str | None:
    """Says what is missing, if no node could run the task even when idle. Ray would wait for ever."""
    if any(all(node.get(name, 0) >= amount for name, amount in needs.items()) for node in nodes):
        return None
    wanted = ", ".join(f"{amount:g} {name}" for name, amount in needs.items())
    most = ", ".join(f"{max((node.get(name, 0) for node in nodes), default=0):g} {name}" for name in needs)
    return f"No node has {wanted}. The most on any node is {most}."
