"""`ConsoleGuard` checks each request to the console: its host, its origin, its sign-in and its size.

A browser has two secrets. Its cookie lets it read. Browsers send a cookie to every port of a host, an agent's
dev server too, so a write also needs a key that only the console's own origin can read.
"""

from starlette.requests import Request

from orchestrator.serve.console.site import Site
from orchestrator.serve.health import Health
from orchestrator.serve.limits import Limits, RateLimit
from orchestrator.serve.problems import Refused
from orchestrator.tokens.register import credential, digest_of

WRITE_KEY = "x-write-key"
_SIGN_IN_BYTES = 4096
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def cookie_name(request: Request) -> str:
    """Two consoles on one host must not overwrite each other's."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"segue-{port}" if port.isdecimal() else "segue"


def cookie_digest(request: Request) -> str:
    return digest_of(request.cookies.get(cookie_name(request), ""))


class ConsoleGuard:
    def __init__(self, site: Site, health: Health, limits: Limits, rate: RateLimit) -> None:
        self._site, self._health, self._limits, self._rate = site, health, limits, rate

    async def admit(self, request: Request, public: bool) -> None:
        """Puts the visitor's token in the request's state. A public page may have none."""
        self._check_origin(request)
        writes = request.method == "POST"
        kind, _, secret = request.headers.get("authorization", "").partition(" ")
        bearer, cookie = kind.lower() == "bearer", cookie_digest(request)
        digest = digest_of(secret.strip()) if bearer else credential(cookie)
        tokens = await self._health.tokens()
        if token := tokens.get(digest):
            request.state.token, request.state.digest = token, digest
            self._rate.spend(token.id)
        elif not public:
            raise Refused(401, "You are not signed in.")
        key = digest_of(request.headers.get(WRITE_KEY, ""))
        if writes and not (public or bearer or credential(cookie, key) in tokens):
            raise Refused(403, "This browser has lost its key for making changes. Sign out, and in again.")
        if writes:
            _check_size(request, _SIGN_IN_BYTES if public else self._limits.body_bytes)

    def _check_origin(self, request: Request) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._site.answers_to(host):
            raise Refused(
                403, "The console does not answer to this name. Start it with --url and this address."
            )
        needs_one = request.method == "POST" and "authorization" not in request.headers
        if (origin is not None or needs_one) and not self._site.is_own(origin or "", host):
            raise Refused(403, "The console takes no request from another site's page.")


def _check_size(request: Request, most: int) -> None:
    if "transfer-encoding" in request.headers:
        raise Refused(411, "A form must say how long it is.")
    if int(request.headers.get("content-length", 0)) > most:
        raise Refused(413, f"A message and its attachments may have {most:,} bytes.")
