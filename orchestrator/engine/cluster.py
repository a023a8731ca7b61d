"""What the engine runs on: Ray's processes, or its own one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from orchestrator.engine.pool import Process
from orchestrator.engine.remote_hub import AnyHub
from orchestrator.model.engine import NodeState


@dataclass
class Node:
    id: str
    address: str
    cpus: int
    state: NodeState = "joining"
    problem: str | None = None


class Cluster(Protocol):
    address: str | None
    """Where its head is, if the user started it."""
    home: str
    """The node that has the state directory."""
    store_pid: int

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    async def open_store(self) -> AnyHub:
        """Called again whenever the store was lost, and returns the same hub."""

    def launch(self, node: str) -> Process: ...

    async def sharing(self, directory: str) -> frozenset[str]:
        """The nodes that see this very directory, and not only one of the same name."""

    async def follow(self, changed: Callable[[], None]) -> None:
        """Tells of each change in the nodes, and returns when the cluster has gone."""

    async def close(self) -> None:
        """Ends the actors and what they started, unless that ends with the engine anyway."""
