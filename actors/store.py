"""The store actor: the one process that writes the log."""

import asyncio
import os
import pickle
from pathlib import Path
from typing import Any

from actors.frames import frames, put
from eventstore.opening import open_writer
from orchestrator.engine import jobs
from orchestrator.engine.hub import Hub
from orchestrator.system.tasks import spawn


class StoreActor:
    """Serves a `Hub` through Ray to other nodes, and on a socket to its own, which is ten times quicker.

    The socket lies in a directory that only the owner can enter, so pickles are as safe there as in Ray.
    """

    def __init__(self) -> None:
        self._hub: Hub
        self._open = asyncio.Event()

    async def open(self, database: Path, socket: str) -> int:
        if not self._open.is_set():
            self._hub = Hub(open_writer(database, patience=20))
            self._server = await asyncio.start_unix_server(self._serve, socket)
            os.chmod(socket, 0o600)
            self._open.set()
        return os.getpid()

    async def call(self, request: bytes) -> bytes:
        await self._open.wait()
        number, method, arguments = pickle.loads(request)
        try:
            return pickle.dumps((number, None, await self._perform(method, arguments)))
        except Exception as error:
            return pickle.dumps((number, error, None))

    async def _perform(self, method: str, arguments: tuple[Any, ...]) -> object:
        match method:
            case "show":
                for delta in arguments:
                    self._hub.show(*delta)
            case "watch":
                self._hub.watch(arguments)
            case "maintain":
                return jobs.perform(self._hub.writer, pickle.loads(arguments[0]))
            case "close":
                self._open.clear()
                self._hub.writer.close()
            case _:
                return await getattr(self._hub, method)(*arguments)
        return None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def answer(request: bytes) -> None:
            put(writer, await self.call(request))

        async for request in frames(reader):
            spawn(answer(request))
        writer.close()
