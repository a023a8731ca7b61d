"""The official SDKs' clients, told everything so that they take nothing from the environment."""

import asyncio
import functools
import importlib
import ipaddress
import ssl
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from orchestrator.model.errors import BadInput
from orchestrator.model.gc_pause import gc_paused
from orchestrator.model.team import Api, Model

_SDKS: dict[Api, str] = {"anthropic": "anthropic", "responses": "openai", "chat": "openai"}
_CONNECT_SECONDS = 10
# A local server may be silent for minutes while it reads a long prompt.
_SILENT_SECONDS = 600
# A client walks all its connections at every request, so a large batch is spread over many clients.
_CALLS_PER_CLIENT = 16


@dataclass
class Lease:
    """A share in a client, given back by leaving a `with` block."""

    client: Any
    """The two SDKs share their methods, but no base class."""
    calls: int = 0

    def __enter__(self) -> Any:
        return self.client

    def __exit__(self, *_: object) -> None:
        self.calls -= 1


_imported: set[str] = set()
_clients: dict[asyncio.AbstractEventLoop, dict[tuple[str, str, str | None], list[Lease]]] = {}


def warm(api: Api) -> None:
    """Imports the API's SDK, which takes seconds, before a call has to wait for it."""
    if sdk := _SDKS.get(api):
        # The transport is otherwise imported by the first call.
        with gc_paused():
            for module in (sdk, "httpcore2"):
                importlib.import_module(module)
        with suppress(ImportError):  # The name is anyio's own affair.
            importlib.import_module("anyio._backends._asyncio")
        _imported.add(sdk)


def base_url(model: Model) -> str:
    if model.api == "anthropic":
        return (model.base_url or "https://api.anthropic.com").rstrip("/").removesuffix("/v1") + "/v1"
    return model.base_url or "https://api.openai.com/v1"


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def lease(model: Model, key: str | None) -> Lease:
    sdk, loop = _SDKS[model.api], asyncio.get_running_loop()
    if sdk not in _imported:
        await asyncio.to_thread(warm, model.api)
    if loop not in _clients:
        for closed in [old for old in list(_clients) if old.is_closed()]:
            _clients.pop(closed, None)
    identity = (sdk, base_url(model), key)
    known = _clients.setdefault(loop, {}).setdefault(identity, [])
    free = next((one for one in known if one.calls < _CALLS_PER_CLIENT), None)
    if free is None:
        known.append(free := Lease(_build(*identity)))
    free.calls += 1
    return free


@functools.cache
def _certificates(needed: bool) -> ssl.SSLContext:
    """Loading them takes most of the time that a new client does."""
    import httpx2

    return httpx2.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _build(name: str, url: str, key: str | None) -> Any:
    import httpx2

    if not _is_address(url):
        raise BadInput("its `base_url` is not an http or https address.")
    sdk = importlib.import_module(name)
    http = sdk.DefaultAsyncHttpxClient(
        # A redirect would carry the conversation to a host that nobody configured.
        follow_redirects=False,
        verify=_certificates(urlsplit(url).scheme == "https"),
        trust_env=not is_loopback(url),
        timeout=httpx2.Timeout(_SILENT_SECONDS, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=4),
    )
    # With no key at all, the SDKs would look for one.
    options = {"api_key": key or "none", "base_url": url, "max_retries": 0, "http_client": http}
    if name == "anthropic":
        built = sdk.AsyncAnthropic(**options, open_telemetry=False)
    else:
        built = sdk.AsyncOpenAI(**options, admin_api_key="")
        built.organization = built.project = None
    # Both read headers from the environment, where another program's key may be, and have no switch for it.
    built._custom_headers = {}
    return built


def auth(model: Model, key: str | None) -> dict[str, Any]:
    """Headers for one request."""
    if not key:
        return {"Authorization": importlib.import_module(_SDKS[model.api]).omit}
    return {}
