"""Exposes an MCP server's tools to the model, converts their results, and restarts the server if it fails."""

import asyncio
import base64
import json
import random
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from mcp import types

from orchestrator.model.team import Toolset
from orchestrator.model.text import utf8
from orchestrator.model.tools import Arguments, Kit, Output, Place, Tool
from orchestrator.system.images import is_image
from orchestrator.system.process import OUTPUT_LIMIT, Capture
from orchestrator.tools.mcp_connection import AS_SENT, McpConnection
from orchestrator.tools.schemas import Adapted, adapt
from orchestrator.tools.tool import ToolError, tool_name

IMAGE_COUNT_LIMIT = 20


def label_of(toolset: Toolset) -> str:
    return (
        toolset.name
        or " ".join(toolset.command)[:80]
        or urlsplit(toolset.url or "").netloc.rpartition("@")[2]
    )


class McpServer:
    def __init__(self, toolset: Toolset, place: Place) -> None:
        self._toolset, self._place = toolset, place
        self._connection: McpConnection | None = None
        self._listed: McpConnection | None = None
        self._restarts, self._connecting = 0, asyncio.Lock()

    @property
    def changed(self) -> bool:
        """A server that started again may have other tools, and need not say so."""
        connection = self._connection
        return (
            connection is not None
            and not connection.over
            and (connection.changed or connection is not self._listed)
        )

    async def _connected(self) -> McpConnection:
        toolset, policy = self._toolset, self._toolset.lifecycle
        async with self._connecting:
            if self._connection and self._connection.over:
                if 0 <= policy.max_restarts <= self._restarts:
                    raise ToolError(
                        f"The MCP server {self._connection.label} has stopped for good, by its `lifecycle`."
                    )
                wait = min(
                    policy.first_wait * policy.multiplier ** min(self._restarts, 30), policy.longest_wait
                )
                await asyncio.sleep(wait * (1 + random.uniform(-policy.jitter, policy.jitter)))
                self._connection, self._restarts = None, self._restarts + 1
            if self._connection is None:
                self._connection = McpConnection(toolset, self._place, f"`{label_of(toolset)}`")
            return self._connection

    async def kit(self) -> Kit:
        connection = await self._connected()
        self._listed = connection
        tools, warnings = [], []
        for remote in await connection.list_tools():
            try:
                tools.append(self._tool(remote, adapt(remote.input_schema[AS_SENT])))
            except ToolError as error:
                warnings.append(
                    f"The tool {remote.name} of the MCP server {connection.label} is left out: {error}."
                )
        return Kit(tuple(tools), connection.instructions, warnings=tuple(warnings))

    def _tool(self, remote: types.Tool, adapted: Adapted) -> Tool:
        server = self._toolset.name
        read_only = bool(remote.annotations and remote.annotations.read_only_hint)
        return Tool(
            tool_name(f"{server}_{remote.name}" if server else remote.name),
            f"{remote.description or remote.title or remote.name}\n{adapted.remark}".strip(),
            adapted.schema,
            partial(self._call, remote.name, adapted),
            writes=not read_only,
            parallel=read_only,
            aliases=(remote.name, f"mcp:{server}:{remote.name}") if server else (remote.name,),
            remote_name=remote.name,
        )

    async def _call(self, name: str, adapted: Adapted, arguments: Arguments) -> Output:
        result = await (await self._connected()).call(name, adapted.restored(arguments))
        self._restarts = 0
        return _output(result)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()


def _output(result: types.CallToolResult) -> Output:
    lines: list[str] = []
    images: list[tuple[str, bytes]] = []
    for block in result.content:
        match block:
            case types.TextContent(text=text):
                lines.append(text)
            case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
                lines.append(f"[{uri}]\n{text}")
            case types.ResourceLink():
                lines.append(f"[Link to {block.name}: {block.uri}]")
            case (
                types.ImageContent(data=encoded, mime_type=claimed)
                | types.AudioContent(data=encoded, mime_type=claimed)
                | types.EmbeddedResource(resource=types.BlobResourceContents(blob=encoded, mime_type=claimed))
            ):
                if len(images) < IMAGE_COUNT_LIMIT and (image := _image(encoded)):
                    images.append((claimed or "", image))
                    lines.append(f"[Image {len(images)}]")
                else:
                    lines.append(f"[Left out: {claimed or 'binary'} data that cannot be shown to a model.]")
    if result.structured_content is not None and not _repeats(lines, result.structured_content):
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    kept = Capture(OUTPUT_LIMIT)
    kept.add(utf8("\n".join(lines)))
    return Output(kept.text or "(No output.)", error=bool(result.is_error), images=tuple(images))


def _repeats(lines: list[str], structured: object) -> bool:
    """Returns whether the text already repeats the structured content, as the MCP spec recommends."""
    texts: list[object] = [*lines]
    for position, line in enumerate(lines):
        with suppress(ValueError, RecursionError):
            texts[position] = json.loads(line)
    # The SDKs wrap what is not an object, and give each item of a list a block of its own.
    # The reference filesystem server wraps its text as `content`.
    values = [*texts, *lines, texts, lines] if lines else []
    return any(structured in (value, {"result": value}, {"content": value}) for value in values)


def _image(encoded: str) -> bytes | None:
    """Checks the bytes, because servers mislabel media types."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    return data if is_image(data) else None
