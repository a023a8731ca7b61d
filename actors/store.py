"""`StoreActor` is the Ray actor that makes all of an engine's writes to the event store."""

import asyncio
import os
import pickle
from contextlib import closing
from typing import Any, NamedTuple

from ray.exceptions import RayError

from eventstore.location import Location
from eventstore.opening import open_writer
from orchestrator.engine import rpc
from orchestrator.engine.hub import Hub
from orchestrator.engine.outcomes import StoreLost
from orchestrator.engine.remote_hub import RemoteHub
from orchestrator.engine.sharing import engine_name
from orchestrator.engine.wire import Method


class StoreActor:
    """Serves a `Hub` to other nodes through Ray, and to its own on a socket, which is ten times faster."""

    def __init__(self) -> None:
        self._hub: Hub
        self._open = asyncio.Event()

    async def open(self, location: Location, socket: str) -> int:
        if not self._open.is_set():
            self._hub = Hub(open_writer(location, timeout=20), engine_name(location))
            self._server = await asyncio.start_unix_server(self._serve, socket)
            os.chmod(socket, 0o600)
            self._open.set()
        return os.getpid()

    async def call(self, request: bytes) -> bytes:
        await self._open.wait()
        return await rpc.answer(self._perform, request)

    async def _perform(self, method: Method, arguments: tuple[Any, ...]) -> object:
        return await method(self._hub, *arguments)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            await rpc.serve(self._perform, rpc.frames(reader), writer)


class StoreAddress(NamedTuple):
    actor: Any
    socket: str | None
    """None on other nodes."""

    def hub(self) -> RemoteHub:
        return RemoteHub(rpc.RpcClient(self.socket, StoreLost).perform if self.socket else self._through_ray)

    async def _through_ray(self, method: Method, arguments: tuple[Any, ...]) -> Any:
        try:
            answer = await self.actor.call.remote(pickle.dumps((0, method, arguments)))
        except RayError:
            raise StoreLost from None
        _, error, result = pickle.loads(answer)
        if error:
            raise error
        return result
