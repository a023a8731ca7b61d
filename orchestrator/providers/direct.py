"""Posts to a model server with aiohttp, which takes a quarter of the CPU that httpx does.

The clouds' SDKs need httpx, and it also serves proxies and addresses with a password. So that one piece of
code reads every reply, the responses and errors here look like those of httpx.
"""

import asyncio
import functools
import io
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from urllib.parse import urlsplit
from urllib.request import getproxies

import aiohttp
import httpx2

from orchestrator.providers import clients

_AS_THE_SDKS = {"connection": "keep-alive"}
_HEADER_BYTES = 100_000
_SENT_WHOLE_BYTES = 2**20

_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}


@functools.cache
def reaches(address: str) -> bool:
    if not clients.is_address(address) or "@" in urlsplit(address).netloc:
        return False
    return clients.is_loopback(address) or not getproxies().keys() & {"http", "https", "all"}


class Response:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response, self.status_code, self.headers = response, response.status, response.headers

    async def aiter_bytes(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.readany():
                yield chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _translated(error) from error

    async def aclose(self) -> None:
        self._response.release()


async def post(url: str, headers: Mapping[str, str], body: bytes, stall_seconds: float) -> Response:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        _sessions[loop] = await anext(holder := _hold_session(loop)), holder
    session, _ = _sessions[loop]
    try:
        # aiohttp's own timer starts only once the server has taken the whole request.
        async with asyncio.timeout(clients.CONNECT_SECONDS + 2 * stall_seconds):
            response = await session.post(
                url,
                headers=_AS_THE_SDKS | dict(headers),
                data=io.BytesIO(body) if len(body) > _SENT_WHOLE_BYTES else body,
                allow_redirects=False,
                ssl=clients.certificates(url[:6].lower() == "https:"),
                timeout=aiohttp.ClientTimeout(connect=clients.CONNECT_SECONDS, sock_read=stall_seconds),
            )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _translated(error) from error
    return Response(response)


async def _hold_session(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[aiohttp.ClientSession]:
    """An event loop closes its generators as it ends, and so the connections too."""
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=clients.KEEP_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),  # Sessions with different keys share it.
            max_field_size=_HEADER_BYTES,
        ) as session:
            yield session
    finally:
        del _sessions[loop]


def _translated(error: Exception) -> httpx2.TransportError:
    """aiohttp's messages may quote the URL, which may hold a secret."""
    match error:
        case aiohttp.ClientConnectorError():
            return httpx2.ConnectError(str(error.__cause__ or error.strerror))
        case aiohttp.ConnectionTimeoutError():
            return httpx2.ConnectTimeout("no connection in time")
        case TimeoutError():
            return httpx2.ReadTimeout("no answer in time")
        case aiohttp.ClientResponseError():
            return httpx2.RemoteProtocolError("the answer is not valid HTTP")
        case _:
            return httpx2.ReadError("the connection was closed")
