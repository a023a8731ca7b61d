"""These helpers send JSON as server-sent events, and end a failed stream with a `problem` event."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from sse_starlette import EventSourceResponse, ServerSentEvent

from orchestrator.model.errors import SegueError
from orchestrator.serve.problems import SERVER_FAILED, body_of
from orchestrator.transport import wire

log = logging.getLogger("segue")


def event(name: str | None, data: object, id: int | None = None) -> bytes:
    text = wire.to_json(data).decode()
    return ServerSentEvent(text, event=name, id=None if id is None else str(id), sep="\n").encode()


def respond(events: AsyncGenerator[bytes | ServerSentEvent, None]) -> EventSourceResponse:
    async def reporting_errors() -> AsyncGenerator[bytes | ServerSentEvent, None]:
        try:
            async with aclosing(events):
                async for each in events:
                    yield each
        except SegueError as error:
            yield event(wire.PROBLEM, body_of(error))
        except Exception:
            log.exception("An event stream failed.")
            yield event(wire.PROBLEM, body_of(SegueError(SERVER_FAILED)))

    return EventSourceResponse(reporting_errors(), sep="\n")
