"""`VerbRunner` runs each HTTP request's verb in a thread, and ends it if its token is revoked."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import TypeVar

from sse_starlette.sse import AppStatus
from starlette.requests import Request

from orchestrator.model.engine import EngineStatus
from orchestrator.serve.limits import Limits, Slots
from orchestrator.serve.metrics import Metrics
from orchestrator.serve.problems import Refused
from orchestrator.serve.threads import Replied, updates_of
from orchestrator.transport.host import VerbServer
from orchestrator.transport.protocol import Verb
from orchestrator.transport.wire import name_of
from orchestrator.verbs.verb import Data, Tick, Update, Write

R = TypeVar("R")


class VerbRunner:
    def __init__(self, host: VerbServer, limits: Limits, metrics: Metrics) -> None:
        self.host, self._metrics = host, metrics
        self.places = Slots("concurrent calls", limits.calls)
        self.engine, self.ready = EngineStatus(), False
        self._valid_digests: set[str] | None = None
        self._threads = ThreadPoolExecutor(limits.calls, "segue-verb")
        self._checked_at = 0.0

    def require_wanted(self, request: Request, since: float) -> None:
        """Ends a call or stream that began at `since`, if the server is stopping or its token is revoked."""
        if AppStatus.should_exit:
            raise Refused(503, "The server is stopping.", retry_after=1)
        if self._checked_at > since and request.state.digest not in (self._valid_digests or ()):
            raise Refused(401, "The token has been revoked.")

    async def news(self, request: Request, verb: Verb[R]) -> AsyncGenerator[Update | Replied[R], None]:
        assert isinstance(verb, Data)
        began, timer = time.monotonic(), self._metrics.verbs.labels(name_of(type(verb))).time()
        with self.places.take(), timer:
            call = partial(self.host.call, request.state.token, verb)
            async with aclosing(updates_of(call, self._threads)) as news:
                async for each in news:
                    if not isinstance(each, Replied):
                        self.require_wanted(request, began)
                    yield each

    async def reply(self, request: Request, verb: Verb[R]) -> R:
        if isinstance(verb, Write) and (key := request.headers.get("idempotency-key")) is not None:
            verb = verb.model_copy(update={"id": key})
        async with aclosing(self.news(request, verb)) as news:
            async for each in news:
                if isinstance(each, Replied):
                    return each.reply
                if isinstance(each, Tick) and await request.is_disconnected():
                    break
        raise Refused(408, "The client left. The work goes on.")

    async def keep_watch(self) -> None:
        while True:
            began = time.monotonic()
            try:
                self._valid_digests, self._checked_at = set(await asyncio.to_thread(self.host.tokens)), began
                self.engine = await asyncio.to_thread(self.host.tend)
                self.ready = self.engine.problem is None
            except Exception as error:  # If this loop ended, revoked tokens would keep their streams.
                if self.ready:
                    logging.getLogger("segue").warning("The server is not ready: %r", error)
                self.ready = False
            await asyncio.sleep(1)
