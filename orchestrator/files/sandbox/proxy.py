"""The sandbox's only way out: an HTTP proxy to the hosts that the agent file lists."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import urlsplit

_CONNECT_SECONDS = 30
_NOT_PASSED_ON = (b"connection:", b"proxy-", b"host:")


def allowed(host: str, port: int, hosts: Sequence[str]) -> bool:
    """An entry is `host`, `host:port` or `*.host`."""
    name = host.lower().removesuffix(".")
    for entry in (urlsplit(f"//{each}") for each in hosts):
        wanted = (entry.hostname or "").removesuffix(".")
        matches = name.endswith(wanted[1:]) if wanted.startswith("*.") else name == wanted
        if matches and entry.port in (None, port):
            return True
    return False


async def serve(hosts: Sequence[str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
        first, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
        method, target, version = first.decode("ascii").split()
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        host, port = url.hostname or "", url.port or 80
        if not allowed(host, port, hosts):
            _refuse(writer, "403 Forbidden", f"{host}:{port} is not in the sandbox's network_allowlist.")
            return
        try:
            theirs, onward = await asyncio.wait_for(asyncio.open_connection(host, port), _CONNECT_SECONDS)
        except OSError as error:
            _refuse(writer, "502 Bad Gateway", f"{host}:{port} cannot be reached: {error}")
            return
        with closing(onward):
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                path = url._replace(scheme="", netloc="").geturl() or "/"
                authority = url.netloc.rpartition("@")[2]
                own = f"{method} {path} {version}\r\nHost: {authority}\r\nConnection: close"
                kept = [line for line in headers if not line.lower().startswith(_NOT_PASSED_ON)]
                onward.write(b"\r\n".join([own.encode(), *kept, b"", b""]))
            sending = asyncio.ensure_future(_pass_on(reader, onward))
            try:
                await _pass_on(theirs, writer)
            finally:
                sending.cancel()


def _refuse(writer: asyncio.StreamWriter, status: str, why: str) -> None:
    writer.write(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{why}\n".encode())


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
