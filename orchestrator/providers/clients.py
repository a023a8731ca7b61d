"""Keeps a pool of HTTP clients for model servers, and builds each request's URL and headers."""

import asyncio
import functools
import ipaddress
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from orchestrator.config.tuning import anthropic_version, betas
from orchestrator.model.errors import BadInput
from orchestrator.model.team import ModelConfig

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Timeout

CONNECT_SECONDS = 10
KEEP_SECONDS = 4
"""How long an idle connection is kept. Many servers close theirs after five."""
# A client scans all its connections on every request, so a large batch is spread over many clients.
_CALLS_PER_CLIENT = 16


@dataclass
class _PooledClient:
    client: "AsyncClient"
    calls: int = 0


_clients: dict[asyncio.AbstractEventLoop, dict[str, list[_PooledClient]]] = {}


def base_url(model: ModelConfig) -> str:
    if model.api == "anthropic":
        return (model.base_url or "https://api.anthropic.com").rstrip("/").removesuffix("/v1") + "/v1"
    return model.base_url or "https://api.openai.com/v1"


def url(model: ModelConfig, path: str) -> str:
    base, mark, query = base_url(model).partition("?")
    return base.rstrip("/") + path + mark + query


def headers(model: ModelConfig, key: str | None) -> dict[str, str]:
    """Returns the headers that the official SDKs would send, plus those from the agent file."""
    sent = {"accept": "application/json", "content-type": "application/json", "user-agent": "segue"}
    if model.api == "anthropic":
        sent["anthropic-version"] = anthropic_version(model)
    return sent | (_key_headers(model, key) if key else {}) | own_headers(model)


def _key_headers(model: ModelConfig, key: str) -> dict[str, str]:
    """Anthropic takes a bearer token. Others that speak its API, such as OpenCode Zen, read `x-api-key`."""
    bearer, host = {"authorization": f"Bearer {key}"}, urlsplit(base_url(model)).hostname or ""
    if model.api != "anthropic" or host == "api.anthropic.com":
        return bearer
    if host.endswith(".azure.com"):
        # Foundry takes a bearer token only from Entra, and that is a JWT.
        return bearer if key.startswith("eyJ") else {"x-api-key": key}
    return bearer | {"x-api-key": key}


def own_headers(model: ModelConfig) -> dict[str, str]:
    names = betas(model)
    return dict(model.headers) | ({"anthropic-beta": ",".join(names)} if names else {})


def timeout(model: ModelConfig) -> "Timeout":
    import httpx2

    return httpx2.Timeout(model.stall_timeout, connect=CONNECT_SECONDS)


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def borrow(model: ModelConfig) -> Iterator["AsyncClient"]:
    loop, address = asyncio.get_running_loop(), base_url(model)
    if loop not in _clients:
        for closed in [old for old in list(_clients) if old.is_closed()]:
            _clients.pop(closed, None)
    known = _clients.setdefault(loop, {}).setdefault(address, [])
    free = next((one for one in known if one.calls < _CALLS_PER_CLIENT), None)
    if free is None:
        known.append(free := _PooledClient(_build(address)))
    free.calls += 1
    try:
        yield free.client
    finally:
        free.calls -= 1


@functools.cache
def certificates(needed: bool) -> ssl.SSLContext:
    """Cached, because loading certificates is most of the cost of a new client."""
    import httpx2

    return httpx2.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _build(address: str) -> "AsyncClient":
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx2

    if not is_address(address):
        raise BadInput("its `base_url` is not an http or https address.")
    return httpx2.AsyncClient(
        # A redirect would carry the conversation to a host that nobody configured.
        follow_redirects=False,
        # Store no cookies, because sessions with different keys share the client.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        verify=certificates(urlsplit(address).scheme == "https"),
        trust_env=not is_loopback(address),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_SECONDS),
    )
