"""`Driver` is the engine's main loop. It answers clients, and keeps the store and the actor pool running."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from eventstore.codec import pack, unpack
from eventstore.errors import StoreError
from eventstore.location import Location, Server
from eventstore.opening import open_reader
from orchestrator.config.settings import Settings
from orchestrator.engine import rpc
from orchestrator.engine.alarms import Alarms
from orchestrator.engine.cluster import Cluster
from orchestrator.engine.crowding import memory_is_low
from orchestrator.engine.environments import Environments
from orchestrator.engine.expiry import Expiry
from orchestrator.engine.lease import Lease
from orchestrator.engine.notifier import Notifier
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.pool import Pool
from orchestrator.engine.service import EngineService
from orchestrator.engine.sharing import engine_name
from orchestrator.engine.supervisor import Supervisor
from orchestrator.engine.tracer import Tracer
from orchestrator.engine.viewers import Viewers
from orchestrator.engine.wire import ANOTHER_RELEASE, PROTOCOL, Method
from orchestrator.model.errors import SegueError
from orchestrator.queries.archive import Archive
from orchestrator.queries.search import index_in_background
from orchestrator.system.engine_files import EngineFiles, not_inherited, server_in, socket_in, trim
from orchestrator.system.home import database, network_warning
from orchestrator.system.tasks import spawn

INDEX_AFTER_SECONDS = 5
WARM_UP_SECONDS = 30
"""An engine that stays up only for an alarm has no actors until this long before it."""

log = logging.getLogger("segue")


class Driver:
    def __init__(self, files: EngineFiles, directory: Path, settings: Settings, cluster: Cluster) -> None:
        self._files, self._directory, self._settings, self._cluster = files, directory, settings, cluster
        self._service: EngineService
        self._clients: set[asyncio.StreamWriter] = set()
        self._requests = 0
        self._busy_at = time.monotonic()
        self._indexed_at = 0.0
        self.stopping = asyncio.Event()

    async def serve(self, env: Mapping[str, str], started: Callable[[], None]) -> None:
        """Runs until the engine stops. `env` is offered to every session, behind those of its callers."""
        cluster, settings = self._cluster, self._settings
        environments = Environments(
            env, lambda stream: head.sender if (head := reader.head(stream)) else None
        )

        def env_to_run(stream: str) -> bytes:
            tracer.follow_any(stream, found := environments.of(stream))
            return found

        pool = Pool(
            cluster.launch, env_to_run, settings.pool_size, settings.warm_actors, settings.sessions_per_actor
        )

        def use_nodes() -> None:
            pool.use({node.id: node.cpus for node in cluster.nodes.values() if node.state == "ready"})

        use_nodes()  # The first session actor starts while the store does.
        hub = await cluster.open_store()
        location = database(self._files.home, env)
        if isinstance(location, Server):
            server_in(self._directory).write_text(str(location))
        opened = open_reader(location, timeout=0)  # Waiting there would block the loop.
        assert opened
        reader = opened
        tracer = Tracer(Archive(self._files.home, location), reader)
        tracer.follow("", pack(env))
        lease = Lease(name, reader, hub) if (name := engine_name(location)) else None
        supervisor = Supervisor(reader, hub, pool, cluster.sharing, lease)
        if warning := None if isinstance(location, Server) else network_warning(self._files.home):
            log.warning("%s", warning)
        notifier = Notifier(self._files.home, reader, hub)
        self._service = EngineService(
            cluster, hub, pool, supervisor, environments, Viewers(hub), tracer, notifier, warning
        )
        try:
            with closing(reader), closing(tracer), closing(supervisor):
                await supervisor.restore_listing()
                if lease:
                    await hub.renew()
                path = socket_in(self._directory)
                server = await asyncio.start_unix_server(self._serve_client, path, backlog=1024)
                with closing(server), not_inherited(server.sockets[0].fileno()):
                    os.chmod(path, 0o600)
                    started()
                    work = [
                        self._relay(),
                        (alarms := Alarms(reader, hub)).keep(),
                        self._housekeeping(location, alarms),
                        Expiry(self._files.home, location, hub).keep(),
                        notifier.keep(),
                        cluster.follow(use_nodes),
                        self.stopping.wait(),
                        *([lease.keep()] if lease else []),
                    ]
                    _, going = await asyncio.wait(map(spawn, work), return_when=asyncio.FIRST_COMPLETED)
                    self.stopping.set()
                    for duty in going:
                        duty.cancel()
        finally:
            pool.close()
            with suppress(StoreLost, StoreError, TimeoutError):
                await asyncio.wait_for(hub.close(), 3)
            await cluster.close()
            for client in self._clients:
                client.close()

    async def _relay(self) -> None:
        """Forwards the store's notices, and restarts the store if it dies."""
        service = self._service
        while True:
            try:
                notices = await service.hub.notices()
            except StoreLost:
                await self._cluster.open_store()
                await service.viewers.share()
                service.supervisor.wake_all()
                continue
            if notices.problem != service.viewers.problem:
                log.warning("%s", notices.problem or "The log can be written again.")
            service.supervisor.wake(notices.woken)
            service.viewers.tell(notices)

    async def _housekeeping(self, location: Location, alarms: Alarms) -> None:
        """Does periodic upkeep. Returns when the engine has idled for too long, or has lost its socket."""
        # Sessions that were cut off wait a moment for the command that started the engine to bring its keys.
        await asyncio.sleep(0.2)
        # On a shared database an idle engine stands by for the others.
        idle_minutes = math.inf if isinstance(location, Server) else self._settings.idle_minutes
        while True:
            idle = time.monotonic() - self._busy_at >= idle_minutes * 60 and not self._busy()
            if idle and alarms.next == math.inf and not self._service.notifier.has_unsent:
                break
            wanted = not idle or alarms.next < time.time() + WARM_UP_SECONDS
            self._service.pool.warm = self._settings.warm_actors * wanted
            if not (wanted or self._service.pool.actors or self._service.notifier.has_unsent):
                self._cluster.rest()
            if self._files.directory() != self._directory:
                log.error("The state directory or the temporary one was removed, so no client can call.")
                return
            self._service.supervisor.catch_up()
            self._service.pool.low_memory = memory_is_low()
            self._service.pool.tick()
            trim(self._files.log)
            if self._busy():
                self._busy_at = time.monotonic()
            elif self._indexed_at < self._busy_at < time.monotonic() - INDEX_AFTER_SECONDS:
                self._indexed_at = time.monotonic()
                spawn(
                    asyncio.to_thread(index_in_background, Archive(self._files.home, location), self._needed)
                )
            await asyncio.sleep(1)
        log.info("The engine is idle.")

    def _needed(self) -> bool:
        return bool(self._service.supervisor.active) or self.stopping.is_set()

    def _busy(self) -> bool:
        return bool(self._requests or self._service.supervisor.active)

    async def _serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        requests = rpc.frames(reader)
        self._clients.add(writer)
        # Python 3.11 logs a connection's task as an error if it ends by being cancelled.
        with closing(writer), suppress(asyncio.CancelledError):
            if greeting := await anext(requests, None):
                protocol, purpose, _ = unpack(greeting)
                if purpose == "down":
                    rpc.put(writer, pack([0, None]))
                    self.stopping.set()
                elif protocol != PROTOCOL:
                    rpc.put(writer, pack([1, f"{ANOTHER_RELEASE} Run `segue down`, then try again."]))
                else:
                    rpc.put(writer, pack([0, None]))
                    service = replace(self._service, client=writer)
                    await rpc.serve(partial(self._perform, service), requests, writer)
                    await service.viewers.remove(writer)
        self._clients.remove(writer)

    async def _perform(self, service: EngineService, method: Method, arguments: tuple[Any, ...]) -> object:
        self._requests += 1
        try:
            if self.stopping.is_set():
                raise StoreLost
            return await method(service, *arguments)
        except StoreLost:
            raise ConnectionResetError from None  # The client asks again, of this engine or the next.
        except SegueError:
            raise
        except StoreError as error:
            raise SegueError(error.reason, error.remedy) from None
        except Exception as error:
            log.exception("`%s` failed.", method.__name__)
            raise SegueError(
                f"The engine failed with {type(error).__name__}. See {self._files.log}."
            ) from None
        finally:
            self._requests -= 1
            if method not in (EngineService.status, EngineService.watch):
                self._busy_at = time.monotonic()
