"""The cluster's nodes: which can be used, and which have a session's files."""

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
"""Ray takes a minute to give a node up. A write from one that was only slow is refused anyway."""

log = logging.getLogger("segue")


def on_node(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _scout_class() -> Any:
    # Ray sends a local class by value, so this runs on a node with any release of Segue, or none.
    class Scout:
        def version(self) -> str | None:
            from importlib import metadata

            try:
                return metadata.version("segue")
            except metadata.PackageNotFoundError:
                return None

        def ping(self) -> None:
            from actors.log_files import sweep_ray_logs

            sweep_ray_logs()

        def stamp(self, directory: str) -> tuple[int, int] | None:
            from actors.nodes import stamp

            return stamp(directory)

    return ray.remote(num_cpus=0)(Scout)


def stamp(directory: str) -> tuple[int, int] | None:
    """A directory's inode and time of change. Opening it makes a network file system look again."""
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_ino, status.st_ctime_ns


def refusal(address: str, theirs: str | None, ours: str) -> str | None:
    if theirs == ours:
        return None
    found = f"has Segue {theirs}" if theirs else "does not have Segue"
    return f"Node {address} {found}, and the engine is {ours}. Install {ours} there, and restart the node."


class Nodes:
    def __init__(self) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._scout_class = _scout_class()
        self._scouts: dict[str, Any] = {}
        self.home: str = ray.get_runtime_context().get_node_id()
        self.all: dict[str, Node] = {}
        self._absorb(ray.nodes())  # type: ignore[no-untyped-call]

    async def refresh(self) -> None:
        self._absorb(await asyncio.to_thread(ray.nodes))

    async def sharing(self, directory: str) -> frozenset[str]:
        """The nodes that see this very directory, and not only one of the same name.

        Setting its times to what they are moves only its time of change, which a copy does not follow.
        """
        others = [node for node in self.all.values() if node.state == "ready" and node.id != self.home]
        ours = None
        if others:
            with suppress(OSError):
                status = os.stat(directory)
                os.utime(directory, ns=(status.st_atime_ns, status.st_mtime_ns))
                ours = stamp(directory)
        if ours is None:
            return frozenset([self.home])

        async def sees(node: Node) -> str:
            with suppress(RayError, TimeoutError, KeyError):
                async with asyncio.timeout(1):
                    theirs = await self._scouts[node.id].stamp.remote(directory)
                if theirs and theirs[0] == ours[0] and theirs[1] >= ours[1]:
                    return node.id
            return self.home

        return frozenset([self.home, *await asyncio.gather(*map(sees, others))])

    def _absorb(self, listed: list[dict[str, Any]]) -> None:
        alive = {entry["NodeID"]: entry for entry in listed if entry["Alive"]}
        for gone in self.all.keys() - alive.keys():
            log.warning("Node %s left.", self.all.pop(gone).address)
            self._scouts.pop(gone, None)
            self.changed()
        for new in alive.keys() - self.all.keys():
            entry = alive[new]
            node = self.all[new] = Node(
                new, entry["NodeManagerAddress"], int(entry["Resources"].get("CPU", 0))
            )
            if new == self.home:
                node.state = "ready"
            else:
                spawn(self._follow(node))

    async def _follow(self, node: Node) -> None:
        while node.id in self.all:
            scout = self._scouts[node.id] = self._scout_class.options(**on_node(node.id)).remote()
            try:
                theirs = await self._hear(node, scout.version.remote())
                if problem := refusal(node.address, theirs, version("segue")):
                    self._mark(node, "refused", problem)
                    ray.kill(scout)
                    return
                while node.id in self.all:
                    await self._hear(node, scout.ping.remote())
                    self._mark(node, "ready")
                    await asyncio.sleep(1)
            except RayError:
                ray.kill(scout)
                await asyncio.sleep(0.5)

    async def _hear(self, node: Node, call: Any) -> Any:
        answer = asyncio.ensure_future(call)
        # Seconds are counted one by one, so that a pause of this process is not held against the node.
        for _ in range(SILENT_SECONDS):
            if (await asyncio.wait([answer], timeout=1))[0]:
                return answer.result()
        self._mark(node, "silent", f"Node {node.address} does not answer. Its sessions run elsewhere.")
        return await answer

    def _mark(self, node: Node, state: NodeState, problem: str | None = None) -> None:
        if node.state != state:
            log.warning("%s", problem or f"Node {node.address} is ready.")
            node.state, node.problem = state, problem
            self.changed()
