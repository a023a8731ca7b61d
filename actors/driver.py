"""The engine's own process: it answers clients, and keeps the store actor and the pool going."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from actors import log_files, private_ray
from actors.frames import frames
from actors.nodes import Nodes, on_node
from actors.process import RayProcess
from actors.remote_store import RemoteStore, StoreAddress, StoreLost
from actors.store import StoreActor
from eventstore.codec import unpack
from eventstore.errors import StoreError
from eventstore.opening import open_reader
from eventstore.reader import Reader
from eventstore.records import Envelope
from orchestrator.config.settings import Settings
from orchestrator.engine.environments import Environments
from orchestrator.engine.hub import Notices
from orchestrator.engine.pool import Pool
from orchestrator.engine.supervisor import Supervisor
from orchestrator.engine.viewers import Viewers
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.queries.search import index_at_leisure
from orchestrator.system.home import database
from orchestrator.system.tasks import spawn
from orchestrator.transport.wire import PROTOCOL, EngineFiles, frame, socket_in

RAY_SILENT_SECONDS = 20
INDEX_AFTER_SECONDS = 5

log = logging.getLogger("segue")


class Driver:
    def __init__(
        self,
        files: EngineFiles,
        directory: Path,
        settings: Settings,
        env: Mapping[str, str],
        ray_address: str | None,
    ) -> None:
        self._files, self._directory, self._settings, self._ray_address = (
            files,
            directory,
            settings,
            ray_address,
        )
        self._reader: Reader
        self._supervisor: Supervisor
        self._environments = Environments(env, self._sender)
        self._viewers = Viewers()
        self._pool = Pool(self._launch, self._environments.of, settings.pool_size, settings.warm_actors)
        self._nodes = Nodes(lambda: self._pool.use(self._nodes.usable))
        store_class: Any = ray.remote(num_cpus=0, max_restarts=-1)(StoreActor)
        actor = store_class.options(max_concurrency=100_000, **on_node(self._nodes.home)).remote()
        self._address = StoreAddress(actor, str(directory / "store"))
        self._store = RemoteStore(self._address)
        self._store_pid = 0
        self._store_problem: str | None = None
        self._requests = 0
        self._busy_at = time.monotonic()
        self._indexed_at = 0.0
        self._stopping = asyncio.Event()

    async def serve(self, started: Callable[[], None]) -> None:
        """Returns when the engine should end."""
        self._pool.use(self._nodes.usable)
        await self._open_store()
        reader = open_reader(database(self._files.home))
        assert reader
        self._reader = reader
        self._supervisor = Supervisor(reader, self._store, self._pool, self._nodes.sharing)
        await self._supervisor.restore_listing()
        server = await asyncio.start_unix_server(self._converse, socket_in(self._directory), backlog=1024)
        os.chmod(socket_in(self._directory), 0o600)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stopping.set)
        started()
        threading.Thread(target=_fetch_vocabulary, daemon=True).start()
        duties = [self._relay(), self._keep_house(), self._follow_ray(), self._stopping.wait()]
        await asyncio.wait(map(spawn, duties), return_when=asyncio.FIRST_COMPLETED)
        self._stopping.set()
        server.close()
        reader.close()
        with suppress(StoreLost, StoreError, TimeoutError):
            await asyncio.wait_for(self._store.call("close"), 3)

    def _launch(self, node: str) -> RayProcess:
        if node == self._nodes.home:
            return RayProcess(node, self._address, self._files.home / "scratch")
        return RayProcess(node, self._address._replace(socket=None), None)

    def _sender(self, stream: str) -> str | None:
        head = self._reader.head(stream)
        return head.sender if head else None

    async def _open_store(self) -> None:
        for _ in range(100):
            try:
                self._store_pid = await self._address.actor.open.remote(
                    database(self._files.home), self._address.socket
                )
            except RayTaskError as error:
                raise error.cause from None
            except RayError:
                await asyncio.sleep(0.2)
            else:
                return
        raise SegueError(f"The store actor does not start. See {self._files.log}, and run `segue doctor`.")

    async def _relay(self) -> None:
        """Passes on what the store has to tell, and brings the store back if it dies."""
        while True:
            try:
                notices: Notices = await self._store.call("notices")
            except StoreLost:
                log.warning("The store actor died.")
                await self._open_store()
                await self._share_watched()
                self._supervisor.wake(self._reader.due())
                continue
            if notices.problem != self._store_problem:
                log.warning("%s", notices.problem or "The disk has room again.")
                self._store_problem = notices.problem
            self._supervisor.wake(notices.woken)
            self._viewers.tell(notices)

    async def _keep_house(self) -> None:
        """Ends when the engine has been idle for long enough, or is out of reach."""
        # Sessions that were cut off wait a moment for the command that started the engine to bring its keys.
        await asyncio.sleep(0.2)
        while time.monotonic() - self._busy_at < self._settings.idle_minutes * 60 or self._busy():
            if self._files.directory() != self._directory:
                log.error("The state directory or the temporary one was removed, so no client can call.")
                return
            self._supervisor.catch_up()
            self._pool.tick()
            log_files.sweep_ray_logs()
            log_files.trim(self._files.log)
            if self._busy():
                self._busy_at = time.monotonic()
            elif self._indexed_at < self._busy_at < time.monotonic() - INDEX_AFTER_SECONDS:
                self._indexed_at = time.monotonic()
                spawn(asyncio.to_thread(index_at_leisure, self._files.home, self._needed))
            await asyncio.sleep(1)
        log.info("The engine is idle.")

    def _needed(self) -> bool:
        return bool(self._supervisor.active) or self._stopping.is_set()

    def _busy(self) -> bool:
        return bool(self._requests or self._supervisor.active)

    async def _follow_ray(self) -> None:
        """Ends when Ray has gone, so that the next command can start afresh."""
        while not self._ray_address and private_ray.intact():
            await asyncio.sleep(0.5)
        while self._ray_address and self._nodes.home in self._nodes.all:
            refreshed = spawn(self._nodes.refresh())
            for _ in range(RAY_SILENT_SECONDS):
                await asyncio.sleep(1)
                if refreshed.done():
                    break
            if not refreshed.done() or refreshed.exception():
                break
        log.error("Ray has gone.")

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        requests = frames(reader)
        if request := await anext(requests, None):
            protocol, verb, arguments = unpack(request)
            if verb == "watch" and protocol == PROTOCOL:
                # The answer goes first, because news may follow at any moment.
                writer.write(frame([0, self._store_problem]))
                self._viewers.add(writer, arguments["streams"])
                await self._share_watched()
                await anext(requests, None)
                self._viewers.remove(writer)
                await self._share_watched()
            else:
                # No answer makes the client ask again, of this engine or the next.
                with suppress(StoreLost):
                    writer.write(await self._answer(protocol, verb, arguments))
        writer.close()

    async def _share_watched(self) -> None:
        with suppress(StoreLost):
            await self._store.call("watch", *self._viewers.watched)

    async def _answer(self, protocol: int, verb: str, arguments: dict[str, Any]) -> bytes:
        if verb == "down":
            self._stopping.set()
            return frame([0, None])
        if self._stopping.is_set():
            raise StoreLost
        self._requests += 1
        try:
            return frame([0, await self._perform(verb if protocol == PROTOCOL else "", arguments)])
        except StoreLost:
            raise
        except SegueError as error:
            return frame([error.exit_code, str(error)])
        except StoreError as error:
            return frame([1, str(error)])
        except Exception as error:
            log.exception("`%s` failed.", verb)
            return frame([1, f"The engine failed with {type(error).__name__}. See {self._files.log}."])
        finally:
            self._requests -= 1
            if verb != "status":
                self._busy_at = time.monotonic()

    async def _perform(self, verb: str, arguments: dict[str, Any]) -> object:
        match verb:
            case "send":
                await self._send(**arguments)
            case "resume":
                self._environments.give([arguments["stream"]], arguments["env"])
                self._supervisor.wake([arguments["stream"]])
            case "maintain":
                return await self._store.call("maintain", arguments["job"])
            case "up":
                await self._warm_up(arguments["ray_address"])
            case "status":
                return self._status()
            case _:
                raise SegueError(
                    "The running engine is from another release. Run `segue down`, then try again."
                )
        return None

    async def _send(
        self,
        envelopes: Sequence[Sequence[Any]],
        blobs: Mapping[str, bytes],
        env: Mapping[str, str] | None,
        fallback: Mapping[str, str] | None,
    ) -> None:
        posted = list(map(Envelope._make, envelopes))
        if env is not None:
            self._environments.give([envelope.stream for envelope in posted], env)
        if fallback is not None:
            self._environments.offer([envelope.stream for envelope in posted], fallback)
        await self._store.call("enqueue", posted, blobs)

    async def _warm_up(self, ray_address: str | None) -> None:
        if ray_address and ray_address != self._ray_address:
            where = f"the cluster at {self._ray_address}" if self._ray_address else "this machine alone"
            raise BadInput(f"The engine is already running on {where}. Run `segue down` first.")
        for _ in range(600):
            joining = any(node.state == "joining" for node in self._nodes.all.values())
            served = any(actor.warm or actor.runs for actor in self._pool.actors)
            if not joining and (served or not self._settings.warm_actors):
                return
            await asyncio.sleep(0.1)
        raise SegueError(self._pool.problem or f"No session actor became ready. See {self._files.log}.")

    def _status(self) -> dict[str, object]:
        nodes, actors = self._nodes.all, self._pool.actors
        problems = [self._store_problem, self._pool.problem, *(node.problem for node in nodes.values())]
        where = {actor: {"pid": actor.pid, "node": nodes[actor.node].address} for actor in actors}
        return {
            "running": True,
            "pid": os.getpid(),
            "version": version("segue"),
            "ray_address": self._ray_address,
            "store_pid": self._store_pid,
            "actors": [{"session": stream, **where[actor]} for actor in actors for stream in actor.runs],
            "spare_actors": [{**where[actor], "warm": actor.warm} for actor in actors if actor.spare],
            "nodes": [
                {
                    "id": node.id,
                    "address": node.address,
                    "state": node.state,
                    "problem": node.problem,
                    "log": node.id == self._nodes.home,
                    "actors": sum(actor.node == node.id for actor in actors),
                    "sessions": sum(len(actor.runs) for actor in actors if actor.node == node.id),
                }
                for node in sorted(nodes.values(), key=lambda node: node.address)
            ],
            "queues": {"running": sum(len(actor.runs) for actor in actors), "queued": self._pool.queued},
            "problem": next(filter(None, problems), None),
        }


def _fetch_vocabulary() -> None:
    from orchestrator.system.tokenizer import fetch_vocabulary

    fetch_vocabulary()
