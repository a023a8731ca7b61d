"""This middleware checks every HTTP request's origin, token and rate before any route sees it."""

from collections.abc import Collection
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.model.errors import DatabaseDown, SegueError
from orchestrator.serve.health import Health
from orchestrator.serve.hooks import HOOKS
from orchestrator.serve.limits import RateLimit
from orchestrator.serve.origins import is_own_origin
from orchestrator.serve.problems import Refused, problem
from orchestrator.tokens.register import digest_of

OPEN = ("/healthz", "/readyz")


class OriginGuard:
    """Refuses the pages of foreign origins, and answers those of `allowed` ones with CORS."""

    def __init__(self, app: ASGIApp, listens_on: str, allowed: Collection[str]) -> None:
        self._app, self._listens_on, self._allowed = app, listens_on, allowed
        # Any header is allowed, since tracing libraries add their own. No cookie is.
        self._cors = CORSMiddleware(
            app,
            allow_origins=allowed,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Content-Disposition", "Link", "Retry-After", "WWW-Authenticate"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=list(scope.get("headers", ())))
        origin, answer = headers.get("origin"), self._app
        if origin in self._allowed:
            answer = self._cors
        elif origin is not None and not is_own_origin(
            origin, self._listens_on, scope["scheme"], scope["server"][1], headers.get("host", "")
        ):
            answer = problem(Refused(403, "The server does not allow pages from this origin."))
        await answer(scope, receive, send)


class TokenGuard:
    """Puts the request's `token` in its state, with `held`, a stack that is closed after the response."""

    def __init__(self, app: ASGIApp, health: Health, rate: RateLimit) -> None:
        self._app, self._health, self._rate = app, health, rate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        with ExitStack() as held:
            if scope["type"] == "http" and not (scope["path"] in OPEN or scope["path"].startswith(HOOKS)):
                try:
                    scope["state"]["held"] = held
                    await self._admit(scope)
                except SegueError as error:
                    answer = problem(error)
            await answer(scope, receive, send)

    async def _admit(self, scope: Scope) -> None:
        kind, _, secret = Headers(scope=scope).get("authorization", "").partition(" ")
        try:
            tokens = await self._health.tokens() if kind.lower() == "bearer" else {}
        except DatabaseDown:
            if scope["path"] != "/metrics":  # They are needed most while the database is down.
                raise
            tokens = self._health.known
        if (token := tokens.get(digest := digest_of(secret.strip()))) is None:
            raise Refused(401, "The token is missing, wrong or revoked.")
        scope["state"].update(token=token, digest=digest)
        self._rate.spend(token.id)
