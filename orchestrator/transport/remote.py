"""The `Remote` transport sends verbs to a Segue server over HTTP.

It retries a call through a restart of the server, and an idempotency key makes a write happen once.
"""

import json
import os
import secrets
import ssl
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import cache
from typing import Any, TypeVar, cast

import httpx2
from pydantic import TypeAdapter

from orchestrator.model.error_fields import error_from
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.text import one_line
from orchestrator.transport import wire
from orchestrator.transport.protocol import Verb
from orchestrator.transport.wire import name_of, reply_of
from orchestrator.verbs.permission import local_only
from orchestrator.verbs.run.follow import Happened
from orchestrator.verbs.verb import Notice, Observer, Request, Tick, Update, Write

R = TypeVar("R")

RETRY_SECONDS = 60.0
"""How long to keep retrying a server that has answered before."""
_TIMEOUT = httpx2.Timeout(60, connect=10)  # A waiting server sends something every 15 seconds.
_TRANSIENT = (429, 502, 503, 504)
_adapter: Callable[[type[Update]], TypeAdapter[Update]] = cache(TypeAdapter)


class _Retry(Exception):
    """The call failed in a way that a retry may fix."""

    def __init__(self, error: SegueError, wait: float = 0) -> None:
        self.error, self.wait = error, wait


class Remote:
    remote = True

    def __init__(self, url: str, token: str | None = None, env: Mapping[str, str] | None = None) -> None:
        """`token` defaults to SEGUE_TOKEN. Nothing else of `env` leaves this machine."""
        self.env: Mapping[str, str] = dict(os.environ if env is None else env)
        self._url = _address(url)
        secret = (self.env.get("SEGUE_TOKEN", "") if token is None else token).strip()
        if not (secret and secret.isascii() and secret.isprintable()):
            reason = "That is not a token." if secret else f"{self._url} needs a token."
            raise BadInput(reason, "Set SEGUE_TOKEN to one from `segue token create`.", code="forbidden")
        self._http = httpx2.Client(
            base_url=self._url,
            headers={"Authorization": f"Bearer {secret}", "Content-Type": "application/json"},
            verify=self._url.scheme == "https" and _trust(self.env),
            timeout=_TIMEOUT,
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
        )
        self._reached = False

    def close(self) -> None:
        self._http.close()

    def call(self, verb: Verb[R], observer: Observer | None = None) -> R:
        assert isinstance(verb, Request)
        request: Request = verb
        if request.access == "local":
            raise local_only()
        if isinstance(request, Write) and request.id is None:
            request = request.model_copy(update={"id": secrets.token_hex(16)})
        tell, seen = observer or (lambda _: None), dict[str, int]()
        lost_at, pause = None, 0.1
        while True:
            try:
                with closing(self._exchange(request)) as news:
                    for kind, text in news:
                        lost_at, pause = None, 0.1
                        if kind == wire.REPLY:
                            return cast(R, self._read(reply_of(type(request)), text))
                        update = self._read(adapter, text) if (adapter := _update_named(kind)) else None
                        if update and _is_new(update, seen):
                            tell(update)
            except _Retry as away:
                too_late = lost_at and time.monotonic() - lost_at > RETRY_SECONDS
                if too_late or not (self._reached and request.repeatable):
                    raise away.error from None
                if lost_at is None:
                    lost_at = time.monotonic()
                    tell(Notice(text=f"{away.error.reason} Trying again."))
                tell(Tick())
                time.sleep(max(pause, away.wait))
                pause = min(2 * pause, 1)

    def _exchange(self, request: Request) -> Generator[tuple[str, str | bytes], None, None]:
        """Yields the name and JSON text of each update, and then of the reply."""
        body = wire.to_json(request.model_dump(mode="json", exclude_defaults=True))
        path, accept = f"{wire.VERBS}/{name_of(type(request))}", {"Accept": "text/event-stream"}
        try:
            with self._http.stream("POST", path, content=body, headers=accept) as response:
                kind = response.headers.get("Content-Type", "").partition(";")[0]
                if response.status_code != 200 or kind not in ("application/json", "text/event-stream"):
                    raise self._refusal(response, kind)
                self._reached = True
                if kind == "application/json":
                    yield wire.REPLY, response.read()
                for event in httpx2.EventSource(response, max_event_size=None):
                    if event.event == wire.PROBLEM:
                        raise _exception_for(json.loads(event.data))
                    yield event.event, event.data
        except httpx2.HTTPError as error:
            raise _Retry(self._unreachable(str(error) or type(error).__name__)) from None
        raise _Retry(self._unreachable("it ended the call early"))

    def _refusal(self, response: httpx2.Response, kind: str) -> Exception:
        status, wait = response.status_code, response.headers.get("Retry-After", "")
        if kind == wire.PROBLEM_TYPE and "reason" in (fields := json.loads(response.read())):
            self._reached = True
            return _exception_for(fields, min(int(wait), 10) if wait.isdecimal() else 0)
        if status in _TRANSIENT:
            return _Retry(self._unreachable(f"HTTP {status}"))
        return SegueError(
            f"{self._url} answered with HTTP {status}, and does not look like a Segue server.",
            "Check the URL.",
        )

    def _unreachable(self, cause: str) -> SegueError:
        remedy = "Check the URL, and that `segue serve` runs there."
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "To trust a private certificate, name its file in SSL_CERT_FILE."
        reason = f"{self._url} cannot be reached: {one_line(cause, 200).rstrip('.')}."
        return SegueError(reason, remedy, code="unavailable")

    def _read(self, adapter: TypeAdapter[R], text: str | bytes) -> R:
        try:
            return wire.from_server(adapter, text)
        except ValueError:
            remedy = "Check the URL, and use the release that the server has."
            raise SegueError(f"The answer from {self._url} cannot be read.", remedy) from None


def _address(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip().rstrip("/"))
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
        raise BadInput("That is not a server's URL.", "Give SEGUE_URL as https://HOST:PORT, or with http.")
    return url


def _trust(env: Mapping[str, str]) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=file) if (file := env.get("SSL_CERT_FILE")) else True
    except OSError as error:
        raise BadInput(f"SSL_CERT_FILE cannot be used: {error.strerror}.") from None


def _exception_for(fields: dict[str, Any], wait: float = 0) -> Exception:
    """Retries only if the server asks for it, so an engine that the user stopped stays stopped."""
    error = error_from(fields)
    return _Retry(error, wait) if fields.get("retry") else error


def _kinds(base: type[Update]) -> Iterator[type[Update]]:
    for kind in base.__subclasses__():
        yield from (kind, *_kinds(kind))


def _update_named(name: str) -> TypeAdapter[Update] | None:
    """Looks only among the imported kinds of update, since an observer can know no other."""
    return next((_adapter(kind) for kind in _kinds(Update) if name_of(kind) == name), None)


def _is_new(update: Update, seen: dict[str, int]) -> bool:
    """Filters out the events that a retried call sends again."""
    if isinstance(update, Happened):
        if update.seq <= seen.get(update.session, 0):
            return False
        seen[update.session] = update.seq
    return True
