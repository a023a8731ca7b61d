"""Looks up a toolset type's module by name, whether built in or added by another package."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol

from orchestrator.config.values import Fields, Section, Source
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Kit, Note, Place, Site

GROUP = "segue.toolsets"
BUILT_IN_TOOLSETS = (
    *("filesystem", "shell", "background_jobs", "script", "git", "fetch", "api", "openapi", "mcp", "program"),
    *("think", "todo", "memory", "tasks", "plan", "session_plan", "skills", "map", "scheduler"),
)
"""Each is the name of a module in this package."""


class ToolsetType(Protocol):
    """What a toolset's module defines. One with no settings may leave out `read`."""

    def read(self, keys: Section, source: Source) -> Fields:
        """Returns the fields of its `Toolset`. A key that this does not read is refused."""

    def kit(self, toolset: Toolset, site: Site) -> Kit:
        """Returns its tools. It must have no side effects, because validating a file calls it."""


def installed() -> tuple[str, ...]:
    return (*BUILT_IN_TOOLSETS, *sorted(entry_points(group=GROUP).names - set(BUILT_IN_TOOLSETS)))


@cache
def toolset_type(name: str) -> ToolsetType:
    if name in BUILT_IN_TOOLSETS:
        return import_module(f"orchestrator.tools.{name}")
    try:
        found: ToolsetType = entry_points(group=GROUP)[name].load()
    except Exception as error:
        reason = f"The toolset type `{name}` cannot be loaded ({error!r})."
        raise BadInput(reason, "Install its package wherever the session runs.") from None
    return found


def preview(toolset: Toolset) -> Kit:
    """Returns a toolset's tools for inspection only. They cannot be run."""

    async def no_notes(scope: str) -> list[Note]:
        return []

    return toolset_type(toolset.type).kit(toolset, Site(Place("", "", Path(), {}, Path(), no_notes)))
