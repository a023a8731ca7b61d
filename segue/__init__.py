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
    from orchestrator.client.updates import Update
    from orchestrator.verbs.context.compaction import Compacted
    from orchestrator.verbs.run.follow import Result

__all__ = [
    "Agent",
    "Approval",
    "AsyncClient",
    "BadInput",
    "Client",
    "Compacted",
    "Model",
    "Result",
    "SegueError",
    "ToolCall",
    "Update",
    "tool",
]

# These are imported on first use, so that `import segue` does not load pydantic.
_ON_DEMAND = {
    "Agent": "client.agents",
    "Approval": "client.running",
    "AsyncClient": "client.asynchronous",
    "Client": "client.api",
    "Compacted": "verbs.context.compaction",
    "Model": "client.agents",
    "Result": "verbs.run.follow",
    "ToolCall": "client.functions",
    "Update": "client.updates",
    "tool": "client.functions",
}

if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"orchestrator.{_ON_DEMAND[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
