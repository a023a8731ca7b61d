"""The `think` toolset. The call itself is the record, so there is nothing to keep."""

from orchestrator.model.tools import Output
from orchestrator.tools.tool import Arguments, Kit, Tool, fields, string


async def _think(arguments: Arguments) -> Output:
    return Output("Noted.")


def kit() -> Kit:
    tool = Tool(
        "think",
        "Write down your reasoning. It changes nothing and fetches nothing.",
        fields(thought=string("What you are working out")),
        _think,
        free=True,
        parallel=True,
        repeatable=True,
    )
    return Kit((tool,), "Use think to weigh a result or plan the next steps before a difficult action.")
