"""The `think` toolset lets the model write down its reasoning and has no other effect."""

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site
from orchestrator.tools.tool import HARMLESS, ToolList, fields, string

_INSTRUCTIONS = "Use think to weigh a result or plan the next steps before a difficult action."
_THOUGHT = string("What you are working out")


def kit(toolset: Toolset, site: Site) -> Kit:
    tools = ToolList(**HARMLESS, parallel=True)

    @tools.add("Write down your reasoning. It changes nothing and fetches nothing.", fields(thought=_THOUGHT))
    async def think(arguments: Arguments) -> Output:
        return Output("Noted.")

    return Kit(tuple(tools), _INSTRUCTIONS)
