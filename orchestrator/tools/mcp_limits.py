"""Limits the size of an MCP server's messages, because the SDK holds each one whole in memory."""

import sys
from collections.abc import AsyncIterator, Sequence

import httpx2

from orchestrator.tools.tool import ToolError

MESSAGE_LIMIT = 20_000_000
_TOO_LONG = f"A message was longer than the limit of {MESSAGE_LIMIT:,} bytes"

# The server keeps the process id that the SDK knows, and a fork passes its output on.
_RELAY = f"""
import os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
source, sink = os.pipe()
if os.fork():
    os.dup2(sink, 1)
    try:
        os.execvp(sys.argv[1], sys.argv[1:])
    except OSError as error:
        sys.exit(sys.argv[1] + ": " + error.strerror)
os.close(sink)
os.close(0)
length = 0
while data := os.read(source, 65536):
    length = len(data.rpartition(b"\\n")[2]) + (0 if b"\\n" in data else length)
    if length > {MESSAGE_LIMIT}:
        sys.exit({_TOO_LONG!r})
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


def with_bounded_lines(argv: Sequence[str]) -> list[str]:
    """Ends the command's output at the first line that is too long."""
    return [sys.executable, "-I", "-S", "-c", _RELAY, *argv]


def bounded_client(headers: dict[str, str], auth: httpx2.Auth | None) -> httpx2.AsyncClient:
    async def bound(response: httpx2.Response) -> None:
        # An event stream has no end, and the SDK bounds each of its events.
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream)

    headers = {"Accept-Encoding": "identity", **headers}
    return httpx2.AsyncClient(headers=headers, auth=auth, timeout=None, event_hooks={"response": [bound]})


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        length = 0
        async for chunk in self._stream:
            if (length := length + len(chunk)) > MESSAGE_LIMIT:
                raise ToolError(_TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
