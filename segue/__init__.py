"""Segue runs durable AI agents from Python. Only `__all__`, here and in `segue.testing`, is public."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.model.errors import BadInput, SegueError

if TYPE_CHECKING:
    from orchestrator.client.agents import Agent, Model
    from orchestrator.client.api import Client
    from orchestrator.client.asynchronous import AsyncClient
    from orchestrator.client.functions import ToolCall, tool
    from orchestrator.client.running import Approval
    from orchestrator.client.typed_events import Event
    from orchestrator.client.updates import Update
    from orchestrator.model.listing import Info as SessionInfo
    from orchestrator.model.statuses import Status
    from orchestrator.verbs.context.compaction import Compacted
    from orchestrator.verbs.experiments.bisecting import Bisected
    from orchestrator.verbs.experiments.reports import Evaluation
    from orchestrator.verbs.run.batch_status import BatchSummary, TaskStatus
    from orchestrator.verbs.run.follow import Result

__all__ = [
    "Agent",
    "Approval",
    "AsyncClient",
    "BadInput",
    "BatchSummary",
    "Bisected",
    "Client",
    "Compacted",
    "Evaluation",
    "Event",
    "Model",
    "Result",
    "SegueError",
    "SessionInfo",
    "Status",
    "TaskStatus",
    "ToolCall",
    "Update",
    "tool",
]

# These are imported on first use, so that `import segue` does not load pydantic.
_ON_DEMAND = {
    "Agent": "client.agents",
    "Approval": "client.running",
    "AsyncClient": "client.asynchronous",
    "BatchSummary": "verbs.run.batch_status",
    "Bisected": "verbs.experiments.bisecting",
    "Client": "client.api",
    "Compacted": "verbs.context.compaction",
    "Evaluation": "verbs.experiments.reports",
    "Event": "client.typed_events",
    "Model": "client.agents",
    "Result": "verbs.run.follow",
    "SessionInfo": "model.listing",
    "Status": "model.statuses",
    "TaskStatus": "verbs.run.batch_status",
    "ToolCall": "client.functions",
    "Update": "client.updates",
    "tool": "client.functions",
}

if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"orchestrator.{_ON_DEMAND[name]}")
        return getattr(module, "Info" if name == "SessionInfo" else name)

    def __dir__() -> list[str]:
        return __all__
