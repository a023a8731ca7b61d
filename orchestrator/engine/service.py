"""`EngineService` has the methods that clients call on the engine's socket.

Clients import it to name a method, so it imports little itself.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eventstore.records import Envelope
from orchestrator.model.engine import BusyActor, EngineStatus, Job, NodeStatus, Queues, SpareActor
from orchestrator.model.errors import BadInput, Remedy, SegueError

if TYPE_CHECKING:
    from asyncio import StreamWriter

    from orchestrator.engine.cluster import Cluster
    from orchestrator.engine.environments import Environments
    from orchestrator.engine.notifier import Notifier
    from orchestrator.engine.pool import Pool
    from orchestrator.engine.remote_hub import AnyHub
    from orchestrator.engine.supervisor import Supervisor
    from orchestrator.engine.tracer import Tracer
    from orchestrator.engine.viewers import Viewers


@dataclass(frozen=True)
class EngineService:
    """The `Engine` protocol in `model.engine` documents these methods."""

    cluster: "Cluster"
    hub: "AnyHub"
    pool: "Pool"
    supervisor: "Supervisor"
    environments: "Environments"
    viewers: "Viewers"
    tracer: "Tracer"
    notifier: "Notifier"
    warning: str | None
    client: "StreamWriter | None" = None

    async def send(
        self,
        envelopes: Sequence[Envelope],
        blobs: Mapping[str, bytes],
        env: Mapping[str, str] | None,
        fallback_env: Mapping[str, str] | None,
    ) -> None:
        streams = [envelope.stream for envelope in envelopes]
        if env is not None:
            self.environments.give(streams, env)
        if fallback_env is not None:
            self.environments.offer(streams, fallback_env)
        await self.hub.enqueue(envelopes, blobs)

    async def resume(self, stream: str, env: Mapping[str, str]) -> None:
        streams = [stream] if stream else []
        self.environments.offer(streams, env)
        self.supervisor.wake(streams)

    async def maintain(self, job: Job) -> int:
        return await self.hub.maintain(job)

    async def watch(self, added: Sequence[str], dropped: Sequence[str]) -> str | None:
        """Changes what this connection is subscribed to. Returns the reason if writes are blocked."""
        assert self.client
        await self.viewers.change(self.client, added, dropped)
        return self.viewers.problem

    async def up(self, ray_address: str | None) -> None:
        import asyncio

        if ray_address and ray_address != self.cluster.address:
            where = f"the cluster at {self.cluster.address}" if self.cluster.address else "this machine alone"
            raise BadInput(f"The engine is already running on {where}.", Remedy("restart_engine"))
        for _ in range(1200):
            if self.pool.ready and not any(node.state == "joining" for node in self.cluster.nodes.values()):
                return
            await asyncio.sleep(0.05)
        raise SegueError(self.pool.problem or "No session actor became ready.", Remedy("doctor"))

    async def status(self) -> EngineStatus:
        from importlib.metadata import version

        nodes, actors = self.cluster.nodes, self.pool.actors
        problems = [self.viewers.problem, self.pool.problem, *(node.problem for node in nodes.values())]
        return EngineStatus(
            running=True,
            pid=os.getpid(),
            version=version("segue"),
            ray_address=self.cluster.address,
            store_pid=self.cluster.store_pid or None,
            actors=tuple(
                BusyActor(session=stream, pid=actor.pid, node=nodes[actor.node].address)
                for actor in actors
                if actor.pid
                for stream in actor.runs
            ),
            spare_actors=tuple(
                SpareActor(pid=actor.pid, node=nodes[actor.node].address, warm=actor.warm)
                for actor in actors
                if actor.pid and actor.spare
            ),
            nodes=tuple(
                NodeStatus(
                    id=node.id,
                    address=node.address,
                    state=node.state,
                    problem=node.problem,
                    log=node.id == self.cluster.home,
                    actors=sum(actor.node == node.id for actor in actors),
                    sessions=sum(len(actor.runs) for actor in actors if actor.node == node.id),
                )
                for node in sorted(nodes.values(), key=lambda node: node.address)
            ),
            queues=Queues(running=sum(len(actor.runs) for actor in actors), queued=self.pool.queued),
            problem=next(filter(None, problems), None),
            warning=self.warning or self.tracer.problem or self.notifier.problem,
            name=self.supervisor.engine,
        )
