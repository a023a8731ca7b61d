"""The `mcp` toolset. The SDK takes a second to import, so that waits until a server is wanted."""

from typing import TYPE_CHECKING

from orchestrator.config.toolset_types import Fields, Source
from orchestrator.config.toolsets import read_server
from orchestrator.config.values import Section
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Kit, Site

if TYPE_CHECKING:
    from orchestrator.tools.mcp_server import Server


def read(keys: Section, source: Source) -> Fields:
    return read_server(keys, source.servers)


def kit(toolset: Toolset, site: Site) -> Kit:
    server: Server | None = None

    async def load() -> Kit:
        from orchestrator.tools.mcp_server import Server

        nonlocal server
        server = server or Server(toolset, site.place)
        return await server.kit()

    async def close() -> None:
        if server:
            await server.close()

    required = toolset.lifecycle.required
    return Kit(
        load=load, close=close, changed=lambda: server is not None and server.changed, required=required
    )
