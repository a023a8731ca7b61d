"""Compaction replaces the older part of a context with a briefing: a summary plus facts extracted by code."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.context.compaction.records import CannotShrink, Job, Plan

if TYPE_CHECKING:
    from orchestrator.context.compaction.assemble import extractive
    from orchestrator.context.compaction.room import ineligible
    from orchestrator.context.compaction.summarise import caught_up, finish, jobs, plan, preview, unusable
else:
    # Every command that reads the log imports `Plan`, and few of them compact.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"extractive": "assemble", "ineligible": "room"}.get(name, "summarise")
        return getattr(import_module(f"{__name__}.{module}"), name)


__all__ = [
    "CannotShrink",
    "Job",
    "Plan",
    "caught_up",
    "extractive",
    "finish",
    "ineligible",
    "jobs",
    "plan",
    "preview",
    "unusable",
]
