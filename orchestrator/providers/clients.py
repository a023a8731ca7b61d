"""The official SDKs' clients, told everything so that they take nothing from the environment."""

import asyncio
import importlib
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from orchestrator.config.spec import Api, Model
from orchestrator.errors import BadInput

_SDKS: dict[Api, str] = {"anthropic": "anthropic", "responses": "openai", "chat": "openai"}
_CONNECT_SECONDS = 10
# A local server may be silent for minutes while it reads a long prompt.
_SILENT_SECONDS = 600

_imported: set[str] = set()
_clients: dict[asyncio.AbstractEventLoop, dict[tuple[str, str, str | None], Any]] = {}


def warm(api: Api) -> None:
    """Imports the API's SDK, which takes seconds, before a call has to wait for it."""
    if sdk := _SDKS.get(api):
        importlib.import_module(sdk)
        # The transport is otherwise imported by the first client.
        importlib.import_module("httpcore2")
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


async def client(model: Model, key: str | None) -> Any:
    """A client for this event loop. It is `Any` because the two SDKs share their methods but no base."""
    sdk, loop = _SDKS[model.api], asyncio.get_running_loop()
    if sdk not in _imported:
        await asyncio.to_thread(warm, model.api)
    if loop not in _clients:
        for closed in [old for old in list(_clients) if old.is_closed()]:
            _clients.pop(closed, None)
    known, identity = _clients.setdefault(loop, {}), (sdk, base_url(model), key)
    if identity not in known:
        known[identity] = _build(*identity)
    return known[identity]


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
        trust_env=not is_loopback(url),
        timeout=httpx2.Timeout(_SILENT_SECONDS, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4),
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
