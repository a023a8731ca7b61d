"""This module records every HTTP request: a line of JSON, and a count for the metrics."""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.model.listing import is_session
from orchestrator.model.trace_context import parse_traceparent
from orchestrator.serve.metrics import Metrics

WriteLine = Callable[[str], bool]
"""Returns False if the line was dropped."""

_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_BACKLOG = 10_000


class LineWriter:
    """Writes lines to a file descriptor from a thread, so that a pipe that nobody reads stalls no request."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lines = descriptor, Queue[bytes](_BACKLOG)
        self._thread = threading.Thread(target=self._run, name="segue-access-log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> bool:
        try:
            self._lines.put_nowait(f"{line}\n".encode())
        except Full:
            return False
        return True

    def close(self) -> None:
        with suppress(Full):
            self._lines.put_nowait(b"")
        self._thread.join(0.5)

    def _run(self) -> None:
        while line := self._lines.get():
            with suppress(OSError):
                os.write(self._descriptor, line)


class AccessLog:
    """The outermost middleware, so it sees every response. It also adds the headers that all of them have."""

    def __init__(self, app: ASGIApp, metrics: Metrics, write: WriteLine) -> None:
        self._app, self._metrics, self._write = app, metrics, write

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, size = time.monotonic(), None, 0
        trace = parse_traceparent(Headers(scope=scope).getlist("traceparent"))
        scope.setdefault("state", {})["trace"] = trace

        async def answer(message: Message) -> None:
            nonlocal status, size
            if message["type"] == "http.response.start":
                self._metrics.answered(_route(scope) or "", status := message["status"])
                own = dict(message["headers"])
                message["headers"] = [*message["headers"], *(it for it in _ALWAYS if it[0] not in own)]
            size += len(message.get("body", b""))
            await send(message)

        try:
            await self._app(scope, receive, answer)
        finally:
            if not self._write(_line(scope, status, size, time.monotonic() - began)):
                self._metrics.lines_dropped.inc()


def _route(scope: Scope) -> str | None:
    return getattr(scope.get("route"), "path", None)


def _line(scope: Scope, status: int | None, size: int, seconds: float) -> str:
    """Leaves out the path and the query, which can hold a session's title, a search or a pasted token."""
    state = scope["state"]
    session = state.get("session") or scope.get("path_params", {}).get("session", "")
    fields = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "client": scope["client"] and scope["client"][0],
        "token": (token := state.get("token")) and token.name,
        "method": scope["method"][:20],
        "route": _route(scope),
        "verb": state.get("verb"),
        "session": session if is_session(session) else None,
        "status": status,
        "bytes": size,
        "seconds": round(seconds, 4),
        "trace_id": state["trace"] and state["trace"].trace,
    }
    return json.dumps(fields)
