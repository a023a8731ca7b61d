"""This module builds the HTTP API's FastAPI application, and runs it with uvicorn."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from sse_starlette.sse import AppStatus
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.serve import routes, verbs_route
from orchestrator.serve.calls import VerbRunner
from orchestrator.serve.feeds import Feeds
from orchestrator.serve.guard import Guard, is_loopback
from orchestrator.serve.limits import Limits
from orchestrator.serve.metrics import Metrics
from orchestrator.serve.problems import SERVER_FAILED, Refused, invalid, problem
from orchestrator.transport.host import VerbServer


def build(host: VerbServer, limits: Limits, name: str = "127.0.0.1") -> FastAPI:
    """`name` is the address that it listens on."""
    metrics = Metrics()
    calls, feeds = VerbRunner(host, limits, metrics), Feeds(host, limits.streams)
    metrics.gauge("open_streams", "Streams of events that are open.", lambda: feeds.places.taken)
    metrics.gauge("calls", "Verbs that are running.", lambda: calls.places.taken)
    metrics.gauge(
        "engine_running", "1 while the engine runs. It stops when idle.", lambda: calls.engine.running
    )
    metrics.gauge("sessions_running", "Sessions that have an actor.", lambda: calls.engine.queues.running)
    metrics.gauge("sessions_queued", "Sessions that wait for an actor.", lambda: calls.engine.queues.queued)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        duties = [asyncio.ensure_future(each.keep_watch()) for each in (calls, feeds)]
        yield
        for duty in duties:
            duty.cancel()
        await asyncio.wait(duties)

    app = FastAPI(title="Segue", version=version("segue"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.calls, app.state.feeds = calls, feeds
    for router in (routes.reading, routes.writing, verbs_route.router):
        # The guard checks the token. This adds it to the OpenAPI document.
        app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))])

    @app.get("/healthz", response_class=PlainTextResponse)
    async def health() -> str:
        return "ok"

    @app.get("/readyz", response_class=PlainTextResponse)
    async def readiness() -> Response:
        """Whether the log can be read and written."""
        ready = calls.ready and not AppStatus.should_exit
        return PlainTextResponse("ok") if ready else problem(Refused(503, "Not ready."))

    @app.get("/metrics", response_class=PlainTextResponse)
    async def figures() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    for kind in (SegueError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _as_problem)
    names = ("localhost", "127.0.0.1", "[::1]") if is_loopback(name) else (name.lower(),)
    app.add_middleware(Guard, host, limits, metrics, names)
    return app


async def _as_problem(_: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            return problem(invalid(error.errors()))
        case HTTPException():
            return problem(Refused(error.status_code, f"{error.detail}."))
    return problem(error if isinstance(error, SegueError) else SegueError(SERVER_FAILED))


def listen(name: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        listener = socket.create_server((name.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        raise BadInput(f"Cannot listen on {name}, port {port}: {error.strerror}.") from None
    # Connections inherit this. Without it, a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    app: FastAPI, listener: socket.socket, cert: Path | None, key: Path | None, started: Callable[[], None]
) -> None:
    config = uvicorn.Config(
        app,
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise BadInput(
            f"The certificate or its key cannot be used: {error.strerror}.", "Give both as PEM."
        ) from None

    started()
    uvicorn.Server(config).run([listener])
