"""This HTTP route executes any verb by name, for the remote command, workspace and Python clients."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line
from orchestrator.serve import sse
from orchestrator.serve.calls import VerbRunner
from orchestrator.serve.catalogue import VERBS
from orchestrator.serve.intake import BodyReader
from orchestrator.serve.threads import Replied
from orchestrator.transport import wire
from orchestrator.transport.wire import name_of, reply_of
from orchestrator.verbs.verb import Tick, Update

router = APIRouter(include_in_schema=False)
_TICK_SECONDS = 0.2


@router.post(wire.VERBS + "/{name}")
async def call_verb(name: str, request: Request) -> Response:
    """Segue's own clients use this route. Its names and fields may change from one release to the next."""
    calls: VerbRunner = request.app.state.calls
    bodies: BodyReader = request.app.state.bodies
    if (kind := VERBS.get(name)) is None:
        raise BadInput(
            f"The server has no verb `{one_line(name, 60)}`.",
            "Use the same release as the server.",
            code="not_found",
        )
    verb: Any = await bodies.read(request, kind, kind)
    news = calls.news(request, verb)
    first = await anext(news)  # A refusal gets its own status.
    if isinstance(first, Replied):
        await news.aclose()
        return Response(
            wire.to_json(reply_of(kind).dump_python(first.reply, mode="json")), media_type="application/json"
        )

    async def events() -> AsyncGenerator[bytes, None]:
        each: Update | Replied[Any] = first
        ticked, told = 0.0, True
        async with aclosing(news):
            while not isinstance(each, Replied):
                if not isinstance(each, Tick) or told or time.monotonic() - ticked > _TICK_SECONDS:
                    yield sse.event(name_of(type(each)), each.model_dump(mode="json"))
                    ticked, told = time.monotonic(), not isinstance(each, Tick)
                each = await anext(news)
            yield sse.event(wire.REPLY, reply_of(kind).dump_python(each.reply, mode="json"))

    return sse.respond(events())
