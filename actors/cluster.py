"""`RayCluster` gives the engine its store actor, its session actors and its list of nodes, on Ray."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from actors import log_files, private_ray
from actors.nodes import Nodes, on_node
from actors.process import RayProcess
from actors.store import StoreActor, StoreAddress
from eventstore.location import Location
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import RemoteHub
from orchestrator.engine.rpc import RpcClient
from orchestrator.engine.wire import Method
from orchestrator.model.errors import Remedy, SegueError
from orchestrator.system.tasks import spawn

RAY_SILENT_SECONDS = 20

log = logging.getLogger("segue")


class RayCluster(Nodes):
    def __init__(self, state: Path, location: Location, directory: Path, address: str | None) -> None:
        super().__init__()
        self._state, self._location, self.address, self.store_pid = state, location, address, 0
        self._socket = str(directory / "store")
        self._client = RpcClient(self._socket, StoreLost)
        self._hub = RemoteHub(self._perform)
        self._started: StoreAddress | None = None
        self._awake = asyncio.Event()
        self._store()

    def _store(self) -> StoreAddress:
        """Starts the store actor if there is none."""
        if self._started is None:
            store_class: Any = ray.remote(num_cpus=0, max_restarts=-1)(StoreActor)
            actor = store_class.options(max_concurrency=100_000, **on_node(self.home)).remote()
            self._started = StoreAddress(actor, self._socket)
            self._awake.set()
        return self._started

    async def _perform(self, method: Method, arguments: tuple[Any, ...]) -> Any:
        self._store()
        return await self._client.perform(method, arguments)

    def rest(self) -> None:
        # A Ray worker wakes a hundred times a second, even with nothing to do.
        if store := self._started:
            self._started, self.store_pid = None, 0
            self._awake.clear()
            ray.kill(store.actor)
            if not self.address:
                private_ray.end_idle_workers()

    async def open_store(self) -> RemoteHub:
        if self._started and self.store_pid:
            log.warning("The store actor died.")
        await self._awake.wait()
        for _ in range(100):
            try:
                self.store_pid = await self._store().actor.open.remote(self._location, self._socket)
            except RayTaskError as error:
                raise error.cause from None
            except RayError:
                await asyncio.sleep(0.2)
            else:
                return self._hub
        raise SegueError("The store actor does not start.", Remedy("doctor"))

    def launch(self, node: str) -> RayProcess:
        if node == self.home:
            return RayProcess(node, self._store(), self._state / "scratch")
        return RayProcess(node, self._store()._replace(socket=None), None)

    async def follow(self, changed: Callable[[], None]) -> None:
        self.changed = changed
        changed()
        while await self._ray_is_alive():
            log_files.sweep_ray_logs()
        log.error("Ray has gone.")

    async def _ray_is_alive(self) -> bool:
        if not self.address:
            await asyncio.sleep(0.5 if self._started else 3)
            return private_ray.is_running()
        refreshed = spawn(self.refresh())
        for _ in range(RAY_SILENT_SECONDS):
            await asyncio.sleep(1)
            if refreshed.done():
                return not refreshed.exception() and self.home in self.nodes
        return False

    async def close(self) -> None:
        """Does nothing, because an actor's tools end with its process."""
