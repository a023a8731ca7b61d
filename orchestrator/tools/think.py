"""The `think` toolset. The call itself is the record, so there is nothing to keep."""

from orchestrator.config.toolset_types import Fields, Source
from orchestrator.config.values import Section
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Site, Tool
from orchestrator.tools.tool import fields, string


async def _think(arguments: Arguments) -> Output:
    return Output("Noted.")


def read(keys: Section, source: Source) -> Fields:
    return {}


def kit(toolset: Toolset, site: Site) -> Kit:
    tool = Tool(
        "think",
        "Write down your reasoning. It changes nothing and fetches nothing.",
        fields(thought=string("What you are working out")),
        _think,
        writes=False,
        free=True,
        parallel=True,
        repeatable=True,
    )
    return Kit((tool,), "Use think to weigh a result or plan the next steps before a difficult action.")
