"""Proxies a sandboxed command's HTTP and HTTPS connections, and those to local ports, if they are allowed."""

import asyncio
import base64
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from orchestrator.files.sandbox.gate import LOOPBACK, Gate

StreamPair = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CONNECT_SECONDS = 30
_NOT_PASSED_ON = (b"connection:", b"proxy-", b"host:")
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")
_BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


async def serve(
    gate: Gate, env: Mapping[str, str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Serves one connection. If `env` names the user's own proxy, the request goes on through it."""
    with closing(writer), suppress(*_BROKEN):
        first, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
        method, target, version = first.decode("ascii").split()
        tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if tunnel else target)
        host, port = url.hostname or "", url.port or 80
        if not (_HOST.fullmatch(host) and await gate.admits(host, port)):
            _refuse(writer, "403 Forbidden", f"The sandbox may not reach {host}:{port}.")
            return
        theirs, authority = _users_proxy(env, host, tunnel), url.netloc.rpartition("@")[2]
        try:
            address = (theirs.hostname, theirs.port or 80) if theirs else (host, port)
            onward = await asyncio.wait_for(asyncio.open_connection(*address), _CONNECT_SECONDS)
        except OSError as error:
            _refuse(writer, "502 Bad Gateway", f"{host}:{port} cannot be reached: {error}")
            return
        if tunnel and not theirs:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            path = url._replace(scheme="", netloc="").geturl() or "/"
            wanted = authority if tunnel else f"http://{authority}{path}" if theirs else path
            own = [f"{method} {wanted} {version}", f"Host: {authority}"]
            own += [] if tunnel else ["Connection: close"]
            if theirs and theirs.username:
                login = unquote(f"{theirs.username}:{theirs.password or ''}").encode()
                own.append(f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}")
            kept = [line for line in headers if not line.lower().startswith(_NOT_PASSED_ON)]
            onward[1].write(b"\r\n".join([*map(str.encode, own), *kept, b"", b""]))
        await join((reader, writer), onward)


async def serve_port(gate: Gate, host: str, port: int, inside: StreamPair) -> None:
    with closing(inside[1]), suppress(*_BROKEN):
        if await gate.admits(host, port):
            await join(inside, await asyncio.open_connection(host, port))


async def join(client: StreamPair, server: StreamPair) -> None:
    """Copies data both ways until the server closes its side."""
    with closing(client[1]), closing(server[1]):
        sending = asyncio.ensure_future(_pass_on(client[0], server[1]))
        try:
            await _pass_on(server[0], client[1])
        finally:
            sending.cancel()


def _users_proxy(env: Mapping[str, str], host: str, tunnel: bool) -> SplitResult | None:
    def setting(name: str) -> str:
        return env.get(name) or env.get(name.upper(), "")

    address = setting("https_proxy" if tunnel else "http_proxy") or setting("all_proxy")
    if not address or host in LOOPBACK or proxy_bypass_environment(host, {"no": setting("no_proxy")}):
        return None
    found = urlsplit(address if "://" in address else f"http://{address}")
    return found if found.scheme == "http" else None


def _refuse(writer: asyncio.StreamWriter, status: str, why: str) -> None:
    writer.write(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{why}\n".encode())


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
