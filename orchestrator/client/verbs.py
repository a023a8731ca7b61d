"""This module imports each module of verbs when it is first used, as in `verbs.tabs.ListTabs()`.

Importing them all takes most of a second, and a command or a program needs only a few.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.verbs import verb
    from orchestrator.verbs.admin import (
        doctor,
        engine,
        maintenance,
        migration,
        notify,
        purging,
        service,
        tokens,
    )
    from orchestrator.verbs.agents import mcp_logins, served
    from orchestrator.verbs.context import compaction, forks, moves, usage
    from orchestrator.verbs.experiments import bisecting, evaluating, grading, options, reports, what_if
    from orchestrator.verbs.files import (
        changes,
        landing,
        overwritten,
        review,
        rewind_report,
        rewinds,
        worktrees,
    )
    from orchestrator.verbs.read import conversation, listing, replay, search
    from orchestrator.verbs.run import (
        approvals,
        attachments,
        batch_status,
        batches,
        budgets,
        caps,
        control,
        follow,
        queued_messages,
        sessions,
        signals,
    )
    from orchestrator.verbs.schedules import schedule_status, scheduling, timings
    from orchestrator.verbs.share import exports, imports, otlp
    from orchestrator.verbs.workspace import tabs
else:  # A type checker would accept any misspelt name if it saw this.

    @cache
    def __getattr__(name: str) -> ModuleType:
        for group in (
            "",
            ".admin",
            ".agents",
            ".context",
            ".experiments",
            ".files",
            ".read",
            ".run",
            ".schedules",
            ".share",
            ".workspace",
        ):
            if find_spec(module := f"orchestrator.verbs{group}.{name}"):
                return import_module(module)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
