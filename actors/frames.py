"""Length-prefixed messages on asyncio streams."""

import asyncio
from collections.abc import AsyncIterator

from orchestrator.transport.wire import HEADER


async def frames(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Ends when the other side goes, however it goes."""
    try:
        while True:
            size = int.from_bytes(await reader.readexactly(HEADER), "big")
            yield await reader.readexactly(size)
    except (asyncio.IncompleteReadError, ConnectionError):
        return


def put(writer: asyncio.StreamWriter, body: bytes) -> None:
    if not writer.is_closing():
        writer.write(len(body).to_bytes(HEADER, "big") + body)
