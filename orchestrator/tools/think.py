"""The `think` toolset lets the model write down its reasoning and has no other effect."""

from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site, Tool
from orchestrator.tools.tool import fields, harmless, string

_INSTRUCTIONS = "Use think to weigh a result or plan the next steps before a difficult action."


async def _think(arguments: Arguments) -> Output:
    return Output("Noted.")


def kit(toolset: Toolset, site: Site) -> Kit:
    tool = Tool(
        "think",
        "Write down your reasoning. It changes nothing and fetches nothing.",
        fields(thought=string("What you are working out")),
        _think,
    )
    return Kit(harmless(tool, parallel=True), _INSTRUCTIONS)
