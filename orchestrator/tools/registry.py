"""The registry of toolset types. Segue's own and other packages' are plug-ins alike, loaded on first use."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol

from orchestrator.config.toolset_types import Fields, Source
from orchestrator.config.values import Section
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Kit, Note, Place, Site

GROUP = "segue.toolsets"
OWN = (
    *("filesystem", "shell", "background_jobs", "script", "git", "fetch", "api", "openapi", "mcp", "program"),
    *("think", "todo", "memory", "tasks", "plan", "session_plan", "skills"),
)
"""Each is the module of that name in tools/."""


class ToolsetType(Protocol):
    """Usually a module."""

    def read(self, keys: Section, source: Source) -> Fields:
        """The fields of its `Toolset`. A key that this does not ask for is refused."""

    def kit(self, toolset: Toolset, site: Site) -> Kit:
        """Its tools. This must start and touch nothing, because checking a file calls it for their names."""


def installed() -> tuple[str, ...]:
    return (*OWN, *sorted(entry_points(group=GROUP).names - set(OWN)))


@cache
def toolset_type(name: str) -> ToolsetType:
    if name in OWN:
        return import_module(f"orchestrator.tools.{name}")
    try:
        found: ToolsetType = entry_points(group=GROUP)[name].load()
    except Exception as error:
        reason = f"The toolset type `{name}` cannot be loaded ({error!r})."
        raise BadInput(reason, "Install its package wherever the session runs.") from None
    return found


def preview(toolset: Toolset) -> Kit:
    """A toolset's tools, to look at and not to run."""

    async def no_notes(scope: str) -> list[Note]:
        return []

    return toolset_type(toolset.type).kit(toolset, Site(Place("", "", Path(), {}, Path(), no_notes)))
