"""Makes HTTP requests for the web toolsets, blocking private addresses, and converts pages to text."""

import asyncio
import socket
import warnings
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2
from bs4 import BeautifulSoup, UnusualUsageWarning
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Output
from orchestrator.system.images import is_image
from orchestrator.tools import addresses
from orchestrator.tools.files import as_text
from orchestrator.tools.tool import ToolError

BODY_LIMIT = 2_000_000
"""In bytes, after decompression."""
REDIRECT_LIMIT = 10
_CONNECT_SECONDS = 10
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

Admits = Callable[[str, int], Awaitable[bool]]
"""Asks the sandbox whether a host and port may be reached."""

warnings.filterwarnings("ignore", category=UnusualUsageWarning)


@dataclass(frozen=True)
class WebPage:
    url: httpx2.URL
    response: httpx2.Response
    body: bytes
    """Longer than the limit if there was more."""


@dataclass(frozen=True)
class WebRequest:
    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


async def get(
    request: WebRequest,
    toolset: Toolset,
    permitted: Callable[[str], bool],
    limit: int = BODY_LIMIT,
    admits: Admits | None = None,
) -> WebPage:
    """Each redirect is checked like the first address. Headers never follow one to another site."""
    try:
        url = httpx2.URL(request.url.strip())
        for _ in range(REDIRECT_LIMIT + 1):
            if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 2**16:
                raise ToolError(f"{url} is not an http or https URL.")
            if not permitted(str(url)):
                raise ToolError(f"A permission rule denies {url}.")
            page = await _first_answer(url, await _allowed_addresses(url, toolset, admits), request, limit)
            if not page.response.has_redirect_location:
                return page
            left, url = url, url.join(page.response.headers["location"])
            if (url.scheme, url.netloc) != (left.scheme, left.netloc):
                request = WebRequest(request.url)
            elif page.response.status_code not in (307, 308):
                request = WebRequest(request.url, headers=request.headers)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        raise ToolError(f"The request failed: {str(error) or type(error).__name__}") from None
    raise ToolError(f"There were more than {REDIRECT_LIMIT} redirects.")


async def _allowed_addresses(url: httpx2.URL, toolset: Toolset, admits: Admits | None) -> list[str]:
    host = url.raw_host.decode()
    if toolset.allowed_domains and not any(addresses.covers(each, host) for each in toolset.allowed_domains):
        raise ToolError(f"{url.host} is not in allowed_domains: {', '.join(toolset.allowed_domains)}.")
    blocked = ToolError(f"{url.host} is in blocked_domains.")
    if any(addresses.covers(each, host) for each in toolset.blocked_domains):
        raise blocked
    # This comes before the lookup, since a name can carry data out.
    if admits and not await admits(host, port := url.port or (443 if url.scheme == "https" else 80)):
        raise ToolError(f"The sandbox may not reach {host}:{port}.")
    found = await _resolve(url)
    if any(addresses.covers(each, address) for each in toolset.blocked_domains for address in found):
        raise blocked
    users_own = admits is not None and host in _LOOPBACK  # The user has allowed that very server.
    if not (toolset.allow_private or users_own) and (private := addresses.first_private(found)):
        raise ToolError(
            f"{url.host} is at the private address {private}. "
            f"The user can allow that with `allow_private: true` on the {toolset.type} toolset."
        )
    return found


async def _resolve(url: httpx2.URL) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(url.raw_host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(answer[4][0]) for answer in answers))


async def _first_answer(url: httpx2.URL, found: list[str], request: WebRequest, limit: int) -> WebPage:
    for address in found[:-1]:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await _request(url, address, request, limit)
    return await _request(url, found[-1], request, limit)


async def _request(url: httpx2.URL, address: str, request: WebRequest, limit: int) -> WebPage:
    """Connects to the address that was checked, because a second lookup or a proxy could give another."""
    headers = httpx2.Headers({"User-Agent": "Segue"})
    headers.update(request.headers)
    headers["Host"] = url.netloc.decode()
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS)) as client,
        client.stream(
            request.method,
            url.copy_with(host=address),
            headers=headers,
            content=request.body,
            extensions={"sni_hostname": url.raw_host.decode()},
        ) as response,
    ):
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limit:
                break
        return WebPage(url, response, bytes(body))


def render(page: WebPage, form: str) -> Output:
    response, body, cut = page.response, page.body[:BODY_LIMIT], len(page.body) > BODY_LIMIT
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    heading = f"HTTP {response.status_code}, {kind or 'no content type'}, from {page.url}"
    if is_image(body):
        if cut:
            raise ToolError(f"The image is larger than the limit of {BODY_LIMIT:,} bytes.")
        return Output(heading, error=response.is_error, images=((kind, body),))
    is_html = kind in ("text/html", "application/xhtml+xml")
    charset = response.charset_encoding or EncodingDetector.find_declared_encoding(body, is_html)
    try:
        text = body.decode(charset, errors="replace") if charset else as_text(body)
    except (LookupError, ValueError):
        raise ToolError(f"{heading}\nIts encoding, {charset}, is unknown.") from None
    if "\0" in text or kind == "application/pdf":
        raise ToolError(f"{heading}\nIt is neither text nor an image.")
    if is_html and form != "html":
        text = _readable(text, form)
    ending = f"\n[Cut at the limit of {BODY_LIMIT:,} bytes.]" if cut else ""
    return Output(f"{heading}\n\n{text}{ending}", error=response.is_error)


def _readable(html: str, form: str) -> str:
    soup = BeautifulSoup(html, "html.parser")
    if form == "markdown":
        converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False)
        with suppress(RecursionError):  # Unclosed tags nest without end; plain text needs no recursion.
            return converter.convert_soup(soup).strip()
    return soup.get_text("\n", strip=True)
