"""This module takes in a request's parameters and, if the token's scope allows the verb, its body."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, get_type_hints
from urllib.parse import unquote

from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import Scope

from orchestrator.config.task_file import MAX_TASKS
from orchestrator.model.text import one_line
from orchestrator.serve import parsing
from orchestrator.serve.bodies import Body
from orchestrator.serve.limits import Limits, Slots
from orchestrator.serve.problems import Refused
from orchestrator.verbs import verb as verbs
from orchestrator.verbs.permission import require_access
from orchestrator.verbs.run.batches import RunBatch
from orchestrator.verbs.run.shared_watch import ChangeCursors, WatchCursors

M = TypeVar("M", bound=BaseModel)

_BULK = (RunBatch, WatchCursors, ChangeCursors)
_BODY_SECONDS = 120
_SMALL = 10_000
"""A body of fewer bytes is parsed faster than it could be handed to a thread."""
_BYTES_A_VALUE = 200


class BodyReader:
    def __init__(self, limits: Limits, calls: Slots) -> None:
        self._most, self._calls = limits.body_bytes, calls
        self._memory = Slots("bytes for request bodies", limits.bytes_held)
        self._parser = ThreadPoolExecutor(1, "segue-parse")
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        """A token has one body at a time in the parser's queue, so tokens take turns."""

    async def read(self, request: Request, verb: type[verbs.Request], kind: type[M]) -> M:
        """Returns the body as a `kind`, if the token may call `verb`. No body is the same as `{}`."""
        token = request.state.token
        require_access(token, verb.access)
        most = parsing.MAX_BULK_VALUES if verb in _BULK or token.scope == "admin" else parsing.MAX_VALUES
        with self._calls.take(token):
            body = await read_bytes(request, self._most, _BODY_SECONDS, partial(self._hold, request))
            if len(body) < _SMALL:
                return parsing.parse(kind, body or b"{}")
            async with self._turns[token.id]:
                run = asyncio.get_running_loop().run_in_executor
                values = await run(self._parser, parsing.count_values, body, most)
                self._hold(request, values * _BYTES_A_VALUE)
                items = MAX_TASKS if verb in _BULK else most
                return await run(self._parser, parsing.parse, kind, body, values, items)

    def _hold(self, request: Request, size: int) -> None:
        request.state.held.enter_context(self._memory.take(request.state.token, size))


async def read_bytes(
    request: Request, most: int, seconds: int = _BODY_SECONDS, hold: Callable[[int], None] = lambda size: None
) -> bytes:
    """`hold` is told of the memory that the body takes, as it comes."""
    body, held = bytearray(), _SMALL
    too_large = Refused(413, f"A request may have {most:,} bytes.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    try:
        async with asyncio.timeout(seconds):
            async for piece in request.stream():
                body += piece
                if len(body) > most:
                    raise too_large
                if len(body) >= held + _SMALL:
                    hold(len(body) - held)
                    held = len(body)
    except TimeoutError:
        raise Refused(408, f"The body did not come within {seconds} s.") from None
    except ClientDisconnect:
        raise Refused(408, "The client left before its body had come.") from None
    return bytes(body)


class _Parsed(Request):
    """Hands FastAPI a body that is already validated."""

    def __init__(self, request: Request, parsed: Body) -> None:
        headers = [(b"content-type", b"application/json"), *request.headers.raw]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._parsed = parsed

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Body:
        return self._parsed


class GuardedRoute(APIRoute):
    """Refuses unknown query parameters, and reads the endpoint's `body` through the `BodyReader`."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Keeps an encoded slash inside its parameter. The server has decoded it in `path`."""
        raw = scope.get("raw_path", b"").decode("latin-1")
        if "%2f" not in raw.lower():
            return super().matches(scope)
        match, found = super().matches({**scope, "path": raw})
        if "path_params" in found:
            found["path_params"] = {name: unquote(value) for name, value in found["path_params"].items()}
        return match, found

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        kind: type[Body] | None = get_type_hints(self.endpoint)["body"] if self.body_field else None
        known = [each.alias for each in get_flat_params(self.dependant) if isinstance(each.field_info, Query)]

        async def guarded(request: Request) -> Response:
            if unknown := [name for name in request.query_params if name not in known]:
                takes = ", ".join(known) or "none"
                raise Refused(422, f"There is no parameter `{one_line(unknown[0], 60)}`. It takes: {takes}.")
            if kind:
                bodies: BodyReader = request.app.state.bodies
                request = _Parsed(request, await bodies.read(request, kind.verb, kind))
            return await handle(request)

        return guarded
