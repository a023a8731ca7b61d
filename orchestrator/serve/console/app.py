"""This module puts the console's pages together, in front of the API, and turns errors into pages."""

import logging
from contextlib import AsyncExitStack
from http import HTTPStatus

from pydantic import ValidationError
from starlette.datastructures import FormData, Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.display.remedies import with_advice
from orchestrator.model.errors import Remedy, SegueError
from orchestrator.serve.console import (
    approvals,
    assets,
    batches,
    comparing,
    context,
    debugging,
    experiments,
    fleet,
    live,
    moving,
    reviewing,
    rewinding,
    schedules,
    sessions,
    signing_in,
    tabs,
    templating,
)
from orchestrator.serve.console.fields import Fields
from orchestrator.serve.console.guard import HEADERS, ConsoleGuard
from orchestrator.serve.console.visit import Console, Page, Visit, html
from orchestrator.serve.problems import SERVER_FAILED, Refused, body_of, invalid
from orchestrator.transport import wire

_MODULES = (
    *(signing_in, fleet, approvals, tabs, live, sessions, context, rewinding, moving),
    *(debugging, comparing, experiments, batches, reviewing, schedules),
)
PAGES = [page for module in _MODULES for page in module.pages]
_MAX_FILES, _MAX_FIELDS = 100, 10_000

log = logging.getLogger("segue")


class ConsoleApp:
    """Answers the console's addresses, and leaves all others to `api`."""

    def __init__(self, console: Console, guard: ConsoleGuard, api: ASGIApp) -> None:
        self._console, self._guard, self._api = console, guard, api
        self._routes = [Route(assets.PATH, assets.serve), *map(self._route, PAGES)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            for route in self._routes:
                match, found = route.matches(scope)
                if match is Match.FULL:
                    scope.update(found, route=route)
                    return await route.handle(scope, receive, send)
            if "text/html" in Headers(scope=scope).get("accept", "") and not _is_api(scope["path"]):
                missing = _failure(Request(scope), Refused(404, "There is no page at this address."))
                missing.headers.update(HEADERS)
                return await missing(scope, receive, send)
        return await self._api(scope, receive, send)

    def _route(self, page: Page) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                response = await self._answer(request, page)
            except Exception as error:
                response = _failure(request, _explained(error))
            response.headers.update(HEADERS)
            return response

        return Route(page.path, endpoint, methods=[page.method])

    async def _answer(self, request: Request, page: Page) -> Response:
        await self._guard.admit(request, page.public)
        async with AsyncExitStack() as stack:
            form = FormData()
            if page.method == "POST":  # The guard has checked its size.
                limits = {"max_files": _MAX_FILES, "max_fields": _MAX_FIELDS, "max_part_size": 2**40}
                form = await stack.enter_async_context(request.form(**limits))
            visit = Visit(self._console, request, Fields(request.query_params), Fields(form))
            return await page.handler(visit, **request.path_params)


def _is_api(path: str) -> bool:
    return path.split("/")[1:2] in (["v1"], ["healthz"], ["readyz"], ["metrics"], ["openapi.json"])


def _explained(error: Exception) -> SegueError:
    match error:
        case SegueError():
            return error
        case ValidationError():
            return invalid(error.errors())
        case HTTPException():
            return Refused(error.status_code, error.detail)
        case ClientDisconnect():
            return Refused(408, "The form did not arrive whole.")
    log.error("A page of the console failed.", exc_info=error)
    return SegueError(SERVER_FAILED)


def _failure(request: Request, error: SegueError) -> Response:
    body = body_of(error)
    status, remedy = body["status"], error.remedy if isinstance(error.remedy, Remedy) else body["remedy"]
    message = with_advice(body["reason"], remedy, "web")
    if request.method == "POST" and "text/html" not in request.headers.get("accept", ""):
        return Response(wire.to_json(body | {"detail": message}), status, media_type=wire.PROBLEM_TYPE)
    if status == 401:
        return signing_in.sign_in_page(request, after=templating.address_of(request))
    return html(
        templating.render("error.html", request, title=HTTPStatus(status).phrase, message=message), status
    )
