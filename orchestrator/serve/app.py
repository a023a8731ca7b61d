"""This module builds the HTTP API's FastAPI application and the console, and runs them with uvicorn."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

from orchestrator.model.errors import BadInput, SegueError
from orchestrator.serve import openapi, routes, schedule_routes, verbs_route
from orchestrator.serve.access_log import AccessLog, WriteLine
from orchestrator.serve.calls import VerbRunner
from orchestrator.serve.console.app import ConsoleApp
from orchestrator.serve.console.guard import ConsoleGuard
from orchestrator.serve.console.site import Site
from orchestrator.serve.console.visit import Console
from orchestrator.serve.drain import EXIT_SECONDS, Drain, DrainingServer
from orchestrator.serve.feeds import Feeds
from orchestrator.serve.guard import OriginGuard, TokenGuard
from orchestrator.serve.health import Health
from orchestrator.serve.hooks import Hooks
from orchestrator.serve.intake import BodyReader
from orchestrator.serve.limits import Limits, RateLimit
from orchestrator.serve.metrics import Metrics
from orchestrator.serve.problems import SERVER_FAILED, Refused, invalid, problem, stopping
from orchestrator.serve.usage_metrics import UsageMetrics
from orchestrator.transport import wire
from orchestrator.transport.host import VerbServer
from orchestrator.transport.monitor import StoreMonitor
from orchestrator.verbs.permission import has_access

_SCRAPE_SECONDS = 2


def build(
    host: VerbServer,
    limits: Limits,
    drain: Drain,
    *,
    listens_on: str = "127.0.0.1",
    public: str | None = None,
    origins: Collection[str] = (),
    log: WriteLine = lambda line: True,
) -> ASGIApp:
    store = StoreMonitor(host.connection.archive)
    metrics, health, usage = Metrics(), Health(host, store), UsageMetrics(store)
    calls, feeds = VerbRunner(host, limits, metrics, health, drain), Feeds(host, limits.streams)
    hooks = Hooks(host, drain)
    metrics.gauge("ready", "1 while /readyz succeeds.", lambda: health.ready and not drain.begun)
    metrics.gauge("open_streams", "Streams of events that are open.", lambda: feeds.places.taken)
    metrics.gauge("calls", "Verbs that are running.", lambda: calls.places.taken)
    metrics.gauge(
        "engine_running", "1 while the engine runs. It stops when idle.", lambda: health.engine.running
    )
    metrics.gauge("sessions_running", "Sessions that have an actor.", lambda: health.engine.queues.running)
    metrics.gauge("sessions_queued", "Sessions that wait for an actor.", lambda: health.engine.queues.queued)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.gather(health.check_store(), health.check_engine())
        checks = (_every(1, health.check_store), _every(1, health.check_engine), _every(5, usage.refresh))
        duties = [asyncio.ensure_future(each) for each in (*checks, feeds.keep_watch())]
        yield
        for duty in duties:
            duty.cancel()
        await asyncio.wait(duties)
        for each in (health, usage, calls, hooks):  # Their threads hold connections to the database.
            each.close()

    app = FastAPI(title="Segue", version=version("segue"), lifespan=lifespan, openapi_url=None)
    app.state.calls, app.state.feeds, app.state.bodies = calls, feeds, BodyReader(limits, calls.places)
    bearer = [Depends(HTTPBearer(auto_error=False))]  # The guard checks the token. This documents it.
    for router in (
        routes.reading,
        routes.writing,
        schedule_routes.reading,
        schedule_routes.writing,
        verbs_route.router,
    ):
        app.include_router(router, dependencies=bearer)
    app.state.hooks = hooks
    app.include_router(schedule_routes.hooks)
    document = cache(lambda: wire.to_json(openapi.document(app)))

    @app.get("/openapi.json", include_in_schema=False)
    def description() -> Response:
        return Response(document(), media_type="application/json")

    @app.get("/healthz", name="health", response_class=PlainTextResponse)
    async def liveness() -> str:
        return "ok"

    @app.get("/readyz", response_class=PlainTextResponse)
    async def readiness() -> str:
        """Succeeds while the log can be read and written, until the server begins to stop."""
        if drain.begun:
            raise stopping()
        await health.tokens()
        if not health.ready:
            raise Refused(503, "The server is not ready. See its output.", retry_after=1)
        return "ok"

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=bearer)
    async def figures(request: Request) -> Response:
        """A `run` token does not get the figures that cover everyone's sessions."""
        if not has_access(request.state.token, "read_all"):
            return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)
        with suppress(TimeoutError):
            await asyncio.wait_for(usage.refresh(approvals=True), _SCRAPE_SECONDS)
        return Response(metrics.text() + usage.text(), media_type=CONTENT_TYPE_LATEST)

    for kind in (SegueError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _as_problem)
    # These wrap the application, so that they also see its answer to an unexpected exception.
    site, rate = Site(listens_on, public), RateLimit(limits.requests_per_minute)
    api = OriginGuard(TokenGuard(app, health, rate), listens_on, origins)
    both = ConsoleApp(Console(host, calls, site), ConsoleGuard(site, health, limits, rate), api)
    return AccessLog(both, metrics, log)


async def _every(seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await duty()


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
    app: ASGIApp,
    listener: socket.socket,
    drain: Drain,
    cert: Path | None,
    key: Path | None,
    started: Callable[[], None],
) -> None:
    config = uvicorn.Config(
        app,
        ssl_certfile=cert,
        ssl_keyfile=key,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=EXIT_SECONDS - 1,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise BadInput(
            f"The certificate or its key cannot be used: {error.strerror}.", "Give both as PEM."
        ) from None

    started()
    DrainingServer(config, drain).run([listener])
    if not drain.finished(1):
        raise SegueError("Tool calls were still running when the drain ended.", "Raise --drain-seconds.")
