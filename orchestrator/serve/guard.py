"""This middleware checks every HTTP request's origin, token, rate and size before any route sees it."""

import asyncio
from collections.abc import Collection
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.model.errors import SegueError
from orchestrator.serve.limits import Limits, RateLimit
from orchestrator.serve.metrics import Metrics
from orchestrator.serve.problems import Refused, problem
from orchestrator.tokens.register import digest_of
from orchestrator.transport.host import VerbServer

OPEN = ("/healthz", "/readyz")
_BODY_SECONDS = 120
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_foreign_origin(origin: str | None, scheme: str, port: int, names: Collection[str]) -> bool:
    """Ignores the Host header, since a web page can point its own DNS name at this address."""
    own = {f"{scheme}://{name}:{port}" for name in names}
    own |= {f"{scheme}://{name}" for name in names if port == {"http": 80, "https": 443}.get(scheme)}
    return origin is not None and origin.lower() not in own


class Guard:
    def __init__(
        self, app: ASGIApp, host: VerbServer, limits: Limits, metrics: Metrics, names: Collection[str]
    ) -> None:
        self._app, self._host, self._limits, self._metrics, self._names = app, host, limits, metrics, names
        self._rate = RateLimit(limits.requests_per_minute)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.answered(getattr(scope.get("route"), "path", ""), message["status"])
                message["headers"] = [*message["headers"], *_ALWAYS]
            await send(message)

        try:
            unread = [await self._admit(scope, receive)]
        except SegueError as error:
            # Closing with a body unread would reset the connection, and the client might miss the answer.
            await problem(error)(scope, receive, answer)
            return

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, again, answer)

    async def _admit(self, scope: Scope, receive: Receive) -> Message:
        """Returns the whole body."""
        headers = Headers(scope=scope)
        if is_foreign_origin(headers.get("origin"), scope["scheme"], scope["server"][1], self._names):
            raise Refused(403, "Pages from other origins may not call this server.")
        if scope["path"] in OPEN:
            return {"type": "http.request"}
        kind, _, secret = headers.get("authorization", "").partition(" ")
        tokens = await asyncio.to_thread(self._host.tokens) if kind.lower() == "bearer" else {}
        if (token := tokens.get(digest := digest_of(secret.strip()))) is None:
            raise Refused(401, "The token is missing, wrong or revoked.")
        self._rate.spend(token.id)
        scope.setdefault("state", {}).update(token=token, digest=digest)
        most, body, more = self._limits.body_bytes, bytearray(), True
        too_large = Refused(413, f"A request may have {most:,} bytes.")
        if int(headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more:
                    if (message := await receive())["type"] != "http.request":
                        return message
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise Refused(408, f"The body did not come within {_BODY_SECONDS} s.") from None
        return {"type": "http.request", "body": bytes(body)}
