"""The store actor, as the other processes call it."""

import asyncio
import itertools
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ray.exceptions import RayError

from actors.frames import frames, put
from eventstore.records import Activation, Amount, Commit, Queued, Refusal, Stored
from orchestrator.engine.outcomes import StoreLost as StoreLost
from orchestrator.model.ports import Committed, Ticket
from orchestrator.system.tasks import spawn

_SHOW_SECONDS = 0.02


class StoreAddress(NamedTuple):
    actor: Any
    socket: str | None
    """None on other nodes."""


class RemoteStore:
    def __init__(self, address: StoreAddress) -> None:
        self._address = address
        self._numbers = itertools.count()
        self._connecting = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._awaited: dict[int, asyncio.Future[tuple[Exception | None, Any]]] = {}
        self._unshown: list[tuple[str, int, int, str]] = []
        self._showing = False

    async def activate(self, stream: str, known: bytes | None = None) -> Activation:
        activation: Activation = await self.call("activate", stream, known)
        return activation

    async def commit(self, commit: Commit, tickets: Sequence[Ticket] = ()) -> Committed:
        committed: Committed = await self.call("commit", commit, tickets)
        return committed

    async def inbox(self, stream: str, after: int) -> Sequence[Queued]:
        return list(await self.call("inbox", stream, after))

    async def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> Refusal | None:
        refusal: Refusal | None = await self.call("reserve", stream, epoch, number, dict(budgets), need)
        return refusal

    async def lineage(self, stream: str, upto: int) -> Mapping[str, Sequence[Stored]]:
        return dict(await self.call("lineage", stream, upto))

    async def blob(self, name: str) -> bytes:
        return bytes(await self.call("blob", name))

    async def topic(self, name: str) -> Sequence[Stored]:
        return list(await self.call("topic", name))

    async def slow(self, endpoint: str, seconds: float) -> None:
        await self.call("slow", endpoint, seconds)

    def show(self, stream: str, request: int, offset: int, text: str) -> None:
        self._unshown.append((stream, request, offset, text))
        if not self._showing:
            self._showing = True
            spawn(self._show())

    async def _show(self) -> None:
        """One call at a time keeps the text in order, and a fast model from flooding the store."""
        try:
            while self._unshown:
                deltas, self._unshown = self._unshown, []
                with suppress(StoreLost):
                    await self.call("show", *deltas)
                await asyncio.sleep(_SHOW_SECONDS)
        finally:
            self._showing = False

    async def call(self, method: str, *arguments: object) -> Any:
        number = next(self._numbers)
        request = pickle.dumps((number, method, arguments))
        if self._address.socket:
            error, result = await self._over_socket(self._address.socket, number, request)
        else:
            try:
                _, error, result = pickle.loads(await self._address.actor.call.remote(request))
            except RayError:
                raise StoreLost from None
        if error:
            raise error
        return result

    async def _over_socket(self, path: str, number: int, request: bytes) -> tuple[Exception | None, Any]:
        writer = self._writer or await self._connect(path)
        answer: asyncio.Future[tuple[Exception | None, Any]] = asyncio.Future()
        self._awaited[number] = answer
        put(writer, request)
        try:
            return await answer
        finally:
            del self._awaited[number]

    async def _connect(self, path: str) -> asyncio.StreamWriter:
        async with self._connecting:
            while self._writer is None:
                try:
                    reader, self._writer = await asyncio.open_unix_connection(path)
                except OSError:
                    await asyncio.sleep(0.05)  # The engine is bringing the store actor back, or ending.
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
                    answer.set_result((StoreLost(), None))
