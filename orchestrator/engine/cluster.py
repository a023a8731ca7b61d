"""The `Cluster` protocol is what the engine needs from its host: Ray, or a single process."""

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
    """The address of Ray's head node, if the user started the cluster."""
    home: str
    """The node that has the state directory."""
    store_pid: int

    @property
    def nodes(self) -> Mapping[str, Node]: ...

    async def open_store(self) -> AnyHub:
        """Starts the store actor, or restarts it after it was lost. Always returns the same hub."""

    def rest(self) -> None:
        """Lets the store actor and idle workers go. The next call of the hub, or `launch`, brings it back."""

    def launch(self, node: str) -> Process: ...

    async def sharing(self, directory: str) -> frozenset[str]:
        """Returns the nodes that see this very directory, and not only one of the same name."""

    async def follow(self, changed: Callable[[], None]) -> None:
        """Calls `changed` at each change in the nodes, and returns when the cluster has gone."""

    async def close(self) -> None:
        """Ends the actors and what they started, unless that ends with the engine anyway."""
