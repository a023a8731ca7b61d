"""Starts an agent's toolsets, resolves name clashes, and decides which tools the model is offered."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from orchestrator.config.core_tools import CORE_TOOLS, CORE_TOOLSETS
from orchestrator.config.expand import expand_prose
from orchestrator.config.withholding import scrub, secrets_in
from orchestrator.model.errors import SegueError
from orchestrator.model.items import ToolDef
from orchestrator.model.team import AgentConfig, Toolset
from orchestrator.model.tools import Kit, Offer, Site, Tool
from orchestrator.tools import deferred, workers
from orchestrator.tools.definitions import with_secrets
from orchestrator.tools.registry import preview, toolset_type
from orchestrator.tools.tool import string

_PURPOSE = string("What this call is for, in a few words that the user will see")


class Inventory:
    """Built-in tools are ready at once. MCP servers start only when their tools are needed."""

    def __init__(self, agent: AgentConfig, site: Site) -> None:
        self._agent, self._place = agent, site.place
        self._toolsets = [toolset for toolset in agent.toolsets if toolset.type not in CORE_TOOLSETS]
        self.reserved = CORE_TOOLS.union(*(CORE_TOOLSETS.get(it.type, ()) for it in agent.toolsets))
        self._secrets: dict[int, list[str]] = {}
        self._made = [self._make(position, site) for position in range(len(self._toolsets))]
        self._kits = {position: kit for position, kit in enumerate(self._made) if not kit.load}
        self._finder = deferred.kit(self._every_tool) if any(t.defer for t in self._toolsets) else Kit()
        self._workers = workers.kit(site)
        self.failures: dict[int, str] = {}
        """Why a toolset, by its position, could not start."""
        self._unoffered = False
        self._index()

    def _make(self, position: int, site: Site) -> Kit:
        stored = self._toolsets[position]
        try:
            toolset = with_secrets(stored)
        except SegueError as error:
            return Kit(load=partial(_fail, error), required=preview(stored).required)
        self._secrets[position] = secrets_in(toolset)
        return toolset_type(toolset.type).kit(toolset, site)

    def scrubbed(self, name: str, text: str) -> str:
        """Redacts only the tool's own toolset's secrets, as one may also be a common word in files."""
        owners = [position for position, names in self._names.items() if name in names]
        return scrub(text, [secret for position in owners for secret in self._secrets.get(position, ())])

    def toolset_of(self, name: str) -> Toolset | None:
        return next((self._toolsets[at] for at, names in self._names.items() if name in names), None)

    def _index(self) -> None:
        self.tools = {tool.name: tool for tool in self._finder.tools}
        self._names: dict[int, list[str]] = {}
        self._warnings: list[str] = []
        # Built-in tools come first, so that a name means the same before and after the servers start.
        for position in sorted(self._kits, key=lambda position: (bool(self._made[position].load), position)):
            toolset, tools = self._toolsets[position], self._kits[position].tools
            label = toolset.name or toolset.type
            listed = toolset.defer if isinstance(toolset.defer, tuple) else ()
            self._warnings += self._kits[position].warnings
            known = {name for tool in tools for name in (tool.name, tool.remote_name)}
            if unknown := [name for name in (*toolset.tools, *listed) if name not in known]:
                self._warnings.append(f"The {label} toolset has no tool named {', '.join(unknown)}.")
            self._names[position], taken = [], []
            for tool in tools:
                if toolset.tools and not _among(tool, toolset.tools):
                    continue
                if toolset.readonly and (tool.writes or tool.mutates):
                    continue
                if tool.name in self.tools or tool.name in self.reserved:
                    taken.append(tool.name)
                    continue
                self._names[position].append(tool.name)
                self.tools[tool.name] = self._fitted(tool, toolset.defer is True or _among(tool, listed))
            if taken:
                self._warnings.append(
                    f"Left out of the {label} toolset, because other tools have their names: "
                    f"{', '.join(taken)}. Choose with `tools`, or give an MCP server a `name`."
                )
        # An agent that may not write does not gain that through its sub-agents.
        writes = any(tool.writes for tool in self.tools.values())
        self._implied = [tool for tool in self._workers.tools if writes and tool.name not in self.tools]
        self.tools |= {tool.name: tool for tool in self._implied}

    def _fitted(self, tool: Tool, defer: bool) -> Tool:
        if tool.remote_name in self.tools:
            # A rule that allows the built-in read_file was not written for some server's read_file.
            tool = replace(tool, aliases=tool.aliases[1:], related=tool.aliases[:1])
        return replace(tool, deferred=True) if defer else tool

    async def _start(self, *, retry: bool) -> None:
        await asyncio.gather(
            *(
                self._load(position, kit.load)
                for position, kit in enumerate(self._made)
                if kit.load
                and (position not in self._kits or kit.changed())
                and (retry or position not in self.failures)
            )
        )

    async def _load(self, position: int, load: Callable[[], Awaitable[Kit]]) -> None:
        try:
            self._kits[position] = await load()
        except SegueError as error:
            self.failures[position] = scrub(str(error), self._secrets.get(position, ()))
        else:
            self.failures.pop(position, None)
            self._unoffered = True
            self._index()

    async def _every_tool(self) -> Mapping[str, Tool]:
        await self._start(retry=False)
        return self.tools

    async def find(self, name: str) -> Tool | None:
        if name not in self.tools and name not in self.reserved:
            await self._start(retry=True)
        return self.tools.get(name)

    def explained(self, tool: Tool) -> bool:
        """Returns whether its calls carry a `description` that is for the user, and not for the tool."""
        return self._agent.add_description_parameter and "description" not in tool.parameters["properties"]

    async def offer(self, added: Collection[str]) -> Offer:
        await self._start(retry=True)
        self._unoffered = False
        for position, failure in self.failures.items():
            if self._made[position].required:
                raise SegueError(failure, "The agent file says that the agent must not work without it.")
        tools: list[Tool] = []
        texts: list[str] = []
        for position in sorted(self._kits):
            own = (self.tools[name] for name in self._names[position])
            tools += (shown := [tool for tool in own if not tool.deferred or tool.name in added])
            original = self._kits[position].instructions if shown else ""
            custom = self._toolsets[position].instruction or "{ORIGINAL_INSTRUCTIONS}"
            texts.append(expand_prose(custom, self._place.env).replace("{ORIGINAL_INSTRUCTIONS}", original))
        return Offer(
            tuple(
                map(
                    self._definition,
                    [*tools, *self._finder.tools, *(it for it in self._implied if it.name in added)],
                )
            ),
            "\n\n".join(filter(None, dict.fromkeys(map(str.strip, [*texts, self._finder.instructions])))),
            (*(self.failures[position] for position in sorted(self.failures)), *self._warnings),
        )

    def _definition(self, tool: Tool) -> ToolDef:
        schema = tool.parameters
        if self.explained(tool):
            schema = schema | {"properties": schema["properties"] | {"description": _PURPOSE}}
        return ToolDef(name=tool.name, description=tool.description, parameters_json=json.dumps(schema))

    @property
    def changed(self) -> bool:
        return self._unoffered or any(kit.changed() for kit in self._made)

    @property
    def live(self) -> bool:
        return any(kit.live() for kit in self._made)

    async def close(self) -> None:
        await asyncio.gather(*(kit.close() for kit in self._made if kit.close))


async def _fail(error: SegueError) -> Kit:
    raise error


def _among(tool: Tool, names: Collection[str]) -> bool:
    return tool.name in names or tool.remote_name in names
