"""Implements `merge_work`, which takes a sub-agent's changes from its worktree into the agent's directory."""

from pathlib import Path

from orchestrator.model.tools import Arguments, Kit, Output, Site
from orchestrator.tools.paths import Reach
from orchestrator.tools.tool import ToolError, ToolList, fields, flag, string

MERGE = "merge_work"
_ABOUT = (
    "Take the changes of a sub-agent that has finished in its own worktree into your directory, by a "
    "three-way merge. Read its report first, and run the tests afterwards."
)
_PARAMETERS = fields(
    ["with_conflicts"],
    name=string("The sub-agent's name"),
    with_conflicts=flag("Merge even if it conflicts, and leave conflict markers for you to resolve"),
)


def kit(site: Site) -> Kit:
    tools, reach = ToolList(confined=True, targets=lambda _: []), Reach(site.place, site.toolsets)

    def require_writable(path: Path) -> None:
        reach.resolve(str(path.parent if path.is_symlink() else path), writing=True)

    @tools.add(_ABOUT, _PARAMETERS)
    async def merge_work(arguments: Arguments) -> Output:
        if not site.place.merge:
            raise ToolError("This session has no sub-agents.")
        markers = arguments.get("with_conflicts", False)
        return await site.place.merge(site.place, arguments["name"], markers, require_writable)

    return Kit(tuple(tools))
