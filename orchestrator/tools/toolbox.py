"""One session's tools: what is offered, what may run, and running it."""

import difflib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from orchestrator.config.spec import Agent, Permissions, Toolset
from orchestrator.context.items import Call, ToolDef
from orchestrator.errors import SegueError
from orchestrator.tools import filesystem, shell, think
from orchestrator.tools.contract import Offer, Output, Place, Verdict
from orchestrator.tools.hooks import run_hooks
from orchestrator.tools.permissions import decide
from orchestrator.tools.tool import Arguments, Kit, Tool, ToolError, checked, parse_arguments


class Toolbox:
    def __init__(self, agent: Agent, place: Place, rules: Sequence[Permissions], yolo: bool) -> None:
        self.agent, self.place, self.rules, self.yolo = agent, place, rules, yolo
        self._jobs: dict[str, shell.Job] = {}

    def _kit(self, toolset: Toolset) -> Kit:
        match toolset.type:
            case "filesystem":
                return filesystem.kit(toolset, self.place, lambda path: True)
            case "shell":
                return shell.kit(toolset, self.place, self._jobs)
            case "think":
                return think.kit()
        return Kit()

    @cached_property
    def _tools(self) -> dict[str, Tool]:
        return {tool.name: tool for toolset in self.agent.toolsets for tool in self._kit(toolset).tools}

    async def open(self, added: Sequence[str] = ()) -> Offer:
        tools = tuple(
            ToolDef(name=tool.name, description=tool.description, parameters_json=json.dumps(tool.parameters))
            for tool in self._tools.values()
        )
        texts = [toolset.instruction or self._kit(toolset).instructions for toolset in self.agent.toolsets]
        return Offer(tools, "\n\n".join(filter(None, texts)))

    async def screen(self, call: Call) -> Verdict:
        tool = self._tools.get(call.name)
        arguments: Arguments = {}
        try:
            arguments = parse_arguments(call.arguments)
            free = tool is None or (
                tool.free(checked(arguments, tool.parameters)) if callable(tool.free) else tool.free
            )
        except (ToolError, ValueError):
            free = True
        verdict = decide(
            call.name,
            arguments,
            self.rules,
            cwd=self.place.cwd,
            yolo=self.yolo,
            free=free,
            aliases=tool.aliases if tool else (),
            kin=tool.kin if tool else (),
            resolve=os.path.realpath,
        )
        if verdict.decision == "deny" or not self.agent.hooks:
            return verdict
        payload = {"tool_name": call.name, "tool_use_id": call.id, "tool_input": arguments}
        hooked = await run_hooks(self.agent, "pre_tool_use", self.place, payload)
        return verdict if hooked.decision == "allow" else replace(hooked, arguments=None)

    def repeatable(self, call: Call) -> bool:
        return call.name in self._tools and self._tools[call.name].repeatable

    def parallel(self, call: Call) -> bool:
        return call.name in self._tools and self._tools[call.name].parallel

    async def run(self, call: Call) -> Output:
        if (tool := self._tools.get(call.name)) is None:
            close = difflib.get_close_matches(call.name, self._tools) or self._tools
            return Output(f"There is no tool {call.name}. Try: {', '.join(close)}.", error=True)
        try:
            return await tool.run(checked(parse_arguments(call.arguments), tool.parameters))
        except (SegueError, OSError, ValueError) as error:
            return Output(str(error), error=True)

    @property
    def live(self) -> bool:
        return any(job.running for job in self._jobs.values())

    async def close(self) -> None:
        await shell.stop_jobs(self._jobs)
