"""These functions decide which web pages may call the HTTP server."""

from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line

_DEFAULT_PORTS = {"http": 80, "https": 443}
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _origin(scheme: str, name: str, port: int | None) -> str:
    name = f"[{name.strip('[]')}]" if ":" in name else name
    return f"{scheme}://{name.lower()}" + ("" if port in (None, _DEFAULT_PORTS.get(scheme)) else f":{port}")


def canonical(given: str) -> str | None:
    """Returns the origin as a browser sends it, or None if the text is not an origin."""
    with suppress(ValueError):
        url = urlsplit(given.strip().removesuffix("/"))
        more = url.path or url.query or url.fragment or "@" in url.netloc or "*" in url.netloc
        if url.scheme and url.hostname and not more:
            return _origin(url.scheme, url.hostname.encode("idna").decode(), url.port)
    return None


def allowed_origins(given: Collection[str]) -> list[str]:
    for each in given:
        if not canonical(each):
            raise BadInput(
                f"`{one_line(each, 80)}` is not an origin.",
                "Name each one, with no path and no wildcard, such as https://app.example.com.",
            )
    return [origin for each in given if (origin := canonical(each))]


def is_own_origin(origin: str, listens_on: str, scheme: str, port: int, host_header: str) -> bool:
    """On loopback the Host header is ignored, since a web page can point its own DNS name at 127.0.0.1.

    Beyond loopback the server cannot know its names, nor the port and the scheme that a proxy gives it.
    """
    if is_loopback(listens_on):
        return canonical(origin) in {_origin(scheme, name, port) for name in (*_LOOPBACK, listens_on)}
    own = {canonical(f"{each}://{host_header}") for each in (scheme, "https")}
    return canonical(origin) in own - {None}
