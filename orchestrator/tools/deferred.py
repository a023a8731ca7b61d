"""Implements `search_tool` and `add_tool`, which load rarely used tools only when the model needs them."""

import difflib
import re
from collections.abc import Awaitable, Callable, Mapping

from orchestrator.model.tools import Arguments, Kit, Output, Tool
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, string

RESULT_LIMIT = 20
_SUMMARY = 200

_INSTRUCTIONS = """\
More tools exist than are listed. Before you decide that you cannot do something, look with search_tool, \
then load what you need with add_tool."""
_QUERY = string("Words for what the tool should do")


def kit(every_tool: Callable[[], Awaitable[Mapping[str, Tool]]]) -> Kit:
    finder = ToolList(**HARMLESS, parallel=True)

    @finder.add("Find tools that are not loaded yet.", fields(["query"], query=_QUERY))
    async def search_tool(arguments: Arguments) -> Output:
        words = set(re.findall(r"[^\W_]+", arguments.get("query", "").casefold()))
        tools = [tool for tool in (await every_tool()).values() if tool.deferred]
        scored = sorted(((_score(tool, words), tool) for tool in tools), key=lambda pair: -pair[0])
        found = [tool for score, tool in scored if score or not words]
        lines = [f"{tool.name}: {' '.join(tool.description.split())[:_SUMMARY]}" for tool in found]
        if len(lines) > RESULT_LIMIT:
            lines[RESULT_LIMIT:] = [f"[{len(lines) - RESULT_LIMIT} more match less well. Be more exact.]"]
        return Output("\n".join(lines) or f"None of the {len(tools)} tools matches. Try other words.")

    @finder.add("Load a tool that search_tool found.", fields(name=string("Its name")))
    async def add_tool(arguments: Arguments) -> Output:
        name, tools = arguments["name"], await every_tool()
        if name not in tools:
            close = " or ".join(difflib.get_close_matches(name, tools))
            raise ToolError(f"There is no tool {name}. Try {close or 'search_tool'}.")
        if not tools[name].deferred:
            return Output(f"You already have {name}.")
        return Output(f"You can now call {name}.", add_tools=(name,))

    return Kit(tuple(finder), _INSTRUCTIONS)


def _score(tool: Tool, words: set[str]) -> int:
    name, description = tool.name.casefold(), tool.description.casefold()
    parts = re.split(r"[_-]", name)
    return sum(2 * (word in parts) + 2 * (word in name) + (word in description) for word in words)
