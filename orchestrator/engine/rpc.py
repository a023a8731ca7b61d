"""This module is the asyncio server and client for calls between the engine's processes.

`wire` describes the protocol.
"""

import asyncio
import itertools
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from orchestrator.engine.wire import HEADER, Method, frame
from orchestrator.system.tasks import spawn

Perform = Callable[[Method, tuple[Any, ...]], Awaitable[Any]]
"""Calls a method with arguments, here or in another process."""


async def frames(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Yields each frame, until the peer disconnects for any reason."""
    try:
        while True:
            size = int.from_bytes(await reader.readexactly(HEADER), "big")
            yield await reader.readexactly(size)
    except (asyncio.IncompleteReadError, ConnectionError):
        return


def put(writer: asyncio.StreamWriter, body: bytes) -> None:
    if not writer.is_closing():
        writer.write(frame(body))


async def answer(perform: Perform, request: bytes) -> bytes:
    number, method, arguments = pickle.loads(request)
    try:
        return pickle.dumps((number, None, await perform(method, arguments)))
    except Exception as error:
        return pickle.dumps((number, error, None))


async def serve(perform: Perform, requests: AsyncIterator[bytes], writer: asyncio.StreamWriter) -> None:
    """Answers each request as soon as it is done. A request is completed even if its caller has gone."""

    async def reply(request: bytes) -> None:
        put(writer, await answer(perform, request))

    async for request in requests:
        spawn(reply(request))


class RpcClient:
    """Makes concurrent calls over one socket. It waits for a server that is starting or restarting."""

    def __init__(self, path: str, lost: type[Exception]) -> None:
        """`lost` is raised by the calls that are open when the connection breaks."""
        self._path, self._lost = path, lost
        self._numbers = itertools.count()
        self._connecting = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._awaited: dict[int, asyncio.Future[tuple[Exception | None, Any]]] = {}

    async def perform(self, method: Method, arguments: tuple[Any, ...]) -> Any:
        number = next(self._numbers)
        request = pickle.dumps((number, method, arguments))
        writer = self._writer or await self._connect()
        answer = self._awaited[number] = asyncio.Future()
        put(writer, request)
        try:
            error, result = await answer
        finally:
            del self._awaited[number]
        if error:
            raise error
        return result

    async def _connect(self) -> asyncio.StreamWriter:
        async with self._connecting:
            while self._writer is None:
                try:
                    reader, self._writer = await asyncio.open_unix_connection(self._path)
                except OSError:
                    await asyncio.sleep(0.05)
                else:
                    spawn(self._listen(reader, self._writer))
            return self._writer

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async for body in frames(reader):
                number, error, result = pickle.loads(body)
                if (answer := self._awaited.get(number)) and not answer.done():
                    answer.set_result((error, result))
        finally:
            self._writer = None
            writer.close()
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_result((self._lost(), None))
