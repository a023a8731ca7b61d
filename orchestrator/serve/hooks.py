"""`Hooks` takes in webhooks' requests. Anyone can send one, so they have limits and threads of their own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request

from orchestrator.serve.drain import Drain
from orchestrator.serve.intake import read_bytes
from orchestrator.serve.problems import Refused, stopping
from orchestrator.transport.host import VerbServer
from orchestrator.verbs.schedules.webhooks import MAX_BYTES, Delivered, DeliverWebhook, Unsigned

HOOKS = "/v1/hooks/"
_OPEN, _THREADS, _BODY_SECONDS = 200, 2, 10


class Hooks:
    def __init__(self, host: VerbServer, drain: Drain) -> None:
        self._host, self._drain, self._open = host, drain, 0
        self._threads = ThreadPoolExecutor(_THREADS, "segue-hook")

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def deliver(self, request: Request, name: str) -> Delivered:
        if self._drain.begun:
            raise stopping()
        if self._open >= _OPEN:
            raise Refused(429, f"The server takes {_OPEN} webhook requests at once.", retry_after=1)
        self._open += 1
        try:
            body = await read_bytes(request, MAX_BYTES, _BODY_SECONDS)
            verb = DeliverWebhook(name=name, headers=dict(request.headers), body=body)
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._host.execute, verb)
        except Unsigned as error:
            raise Refused(401, error.reason) from None
        finally:
            self._open -= 1
