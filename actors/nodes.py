"""`Nodes` tracks which nodes of a Ray cluster are usable, and which can see a session's directory."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.engine.cluster import Node
from orchestrator.model.engine import NodeState
from orchestrator.system.tasks import spawn

SILENT_SECONDS = 10
"""Ray takes a minute to declare a node dead. A short timeout is safe, since stale writes are refused."""

log = logging.getLogger("segue")


def on_node(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _probe_class() -> Any:
    # Ray sends a local class by value, so this runs on a node with any release of Segue, or none.
    class Probe:
        def version(self) -> str | None:
            from importlib import metadata

            try:
                return metadata.version("segue")
            except metadata.PackageNotFoundError:
                return None

        def ping(self) -> None:
            from actors.log_files import sweep_ray_logs

            sweep_ray_logs()

        def directory_stamp(self, directory: str) -> tuple[int, int] | None:
            from actors.nodes import directory_stamp

            return directory_stamp(directory)

    return ray.remote(num_cpus=0)(Probe)


def directory_stamp(directory: str) -> tuple[int, int] | None:
    """Returns a directory's inode and ctime. Opening it makes a network file system refresh them."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_ino, status.st_ctime_ns


def version_mismatch(address: str, theirs: str | None, ours: str) -> str | None:
    if theirs == ours:
        return None
    found = f"has Segue {theirs}" if theirs else "does not have Segue"
    return f"Node {address} {found}, and the engine is {ours}. Install {ours} there, and restart the node."


class Nodes:
    def __init__(self) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._probe_class = _probe_class()
        self._probes: dict[str, Any] = {}
        self.home: str = ray.get_runtime_context().get_node_id()
        self.nodes: dict[str, Node] = {}
        self._update(ray.nodes())  # type: ignore[no-untyped-call]

    async def refresh(self) -> None:
        self._update(await asyncio.to_thread(ray.nodes))

    async def sharing(self, directory: str) -> frozenset[str]:
        """Returns the nodes that see this same directory, and not just one with the same path.

        It sets the directory's times to their current values. That changes only its ctime, which a copy would
        not show.
        """
        others = [node for node in self.nodes.values() if node.state == "ready" and node.id != self.home]
        ours = None
        if others:
            with suppress(OSError):
                status = os.stat(directory)
                os.utime(directory, ns=(status.st_atime_ns, status.st_mtime_ns))
                ours = directory_stamp(directory)
        if ours is None:
            return frozenset([self.home])

        async def sees(node: Node) -> str:
            with suppress(RayError, TimeoutError, KeyError):
                async with asyncio.timeout(1):
                    theirs = await self._probes[node.id].directory_stamp.remote(directory)
                if theirs and theirs[0] == ours[0] and theirs[1] >= ours[1]:
                    return node.id
            return self.home

        return frozenset([self.home, *await asyncio.gather(*map(sees, others))])

    def _update(self, listed: list[dict[str, Any]]) -> None:
        alive = {entry["NodeID"]: entry for entry in listed if entry["Alive"]}
        for gone in self.nodes.keys() - alive.keys():
            log.warning("Node %s left.", self.nodes.pop(gone).address)
            self._probes.pop(gone, None)
            self.changed()
        for new in alive.keys() - self.nodes.keys():
            entry = alive[new]
            node = self.nodes[new] = Node(
                new, entry["NodeManagerAddress"], int(entry["Resources"].get("CPU", 0))
            )
            if new == self.home:
                node.state = "ready"
            else:
                spawn(self._monitor(node))

    async def _monitor(self, node: Node) -> None:
        while node.id in self.nodes:
            probe = self._probes[node.id] = self._probe_class.options(**on_node(node.id)).remote()
            try:
                theirs = await self._await_reply(node, probe.version.remote())
                if problem := version_mismatch(node.address, theirs, version("segue")):
                    self._set_state(node, "refused", problem)
                    ray.kill(probe)
                    return
                while node.id in self.nodes:
                    await self._await_reply(node, probe.ping.remote())
                    self._set_state(node, "ready")
                    await asyncio.sleep(1)
            except RayError:
                ray.kill(probe)
                await asyncio.sleep(0.5)

    async def _await_reply(self, node: Node, call: Any) -> Any:
        answer = asyncio.ensure_future(call)
        # Seconds are counted one by one, so that a pause of this process is not held against the node.
        for _ in range(SILENT_SECONDS):
            if (await asyncio.wait([answer], timeout=1))[0]:
                return answer.result()
        self._set_state(node, "silent", f"Node {node.address} does not answer. Its sessions run elsewhere.")
        return await answer

    def _set_state(self, node: Node, state: NodeState, problem: str | None = None) -> None:
        if node.state != state:
            log.warning("%s", problem or f"Node {node.address} is ready.")
            node.state, node.problem = state, problem
            self.changed()
