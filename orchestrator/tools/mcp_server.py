"""An MCP server's tools under names that models accept, and its results as output."""

import base64
import hashlib
import json
import re
from functools import partial
from urllib.parse import urlsplit

from mcp import types

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Place, Tool
from orchestrator.system.process import OUTPUT_LIMIT, Capture
from orchestrator.tools.files import IMAGE_LIMIT, image_type
from orchestrator.tools.mcp_link import Link

IMAGE_COUNT_LIMIT = 20
_NAME_LIMIT = 64


class Server:
    """Connects when it is first needed, and again after a failure."""

    def __init__(self, toolset: Toolset, place: Place) -> None:
        self._toolset, self._place = toolset, place
        self._link: Link | None = None

    def _linked(self) -> Link:
        if self._link is None or self._link.over:
            toolset = self._toolset
            label = toolset.name or " ".join(toolset.command)[:80] or urlsplit(toolset.url or "").netloc
            self._link = Link(toolset, self._place, f"`{label.rpartition('@')[2] if toolset.url else label}`")
        return self._link

    async def kit(self) -> Kit:
        link = self._linked()
        await link.ready()
        return Kit(tuple(map(self._tool, link.tools)), link.instructions)

    def _tool(self, remote: types.Tool) -> Tool:
        server = self._toolset.name
        read_only = bool(remote.annotations and remote.annotations.read_only_hint)
        return Tool(
            _acceptable(f"{server}_{remote.name}" if server else remote.name),
            remote.description or remote.title or remote.name,
            {"type": "object", "properties": {}}
            | {k: v for k, v in remote.input_schema.items() if v is not None},
            partial(self._call, remote.name),
            writes=not read_only,
            parallel=read_only,
            aliases=(remote.name, f"mcp:{server}:{remote.name}") if server else (remote.name,),
            remote_name=remote.name,
        )

    async def _call(self, name: str, arguments: Arguments) -> Output:
        return _output(await self._linked().call(name, arguments))

    async def close(self) -> None:
        if self._link:
            await self._link.close()


def _acceptable(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and 0 < len(name) <= _NAME_LIMIT:
        return name
    return f"{plain[: _NAME_LIMIT - 7]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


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
                    images.append(image)
                    lines.append(f"[Image {len(images)}]")
                else:
                    lines.append(f"[Left out: {claimed or 'binary'} data that cannot be shown to a model.]")
    if not lines and result.structured_content is not None:
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    kept = Capture(OUTPUT_LIMIT)
    kept.add("\n".join(lines).encode(errors="replace"))
    return Output(kept.text or "(No output.)", error=bool(result.is_error), images=tuple(images))


def _image(encoded: str) -> tuple[str, bytes] | None:
    """Judged by its bytes: a model API refuses the whole request over one mislabelled image."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    return (kind, data) if (kind := image_type(data)) and len(data) <= IMAGE_LIMIT else None
