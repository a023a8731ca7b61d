"""Segue: durable AI agents from Python. Only `__all__`, here and in `segue.testing`, is public."""

from orchestrator.client.agents import Agent, Model
from orchestrator.client.api import Client
from orchestrator.client.asynchronous import AsyncClient
from orchestrator.client.functions import ToolCall, tool
from orchestrator.client.working import Approval
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.verbs.compaction import Compacted
from orchestrator.verbs.follow import Result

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
    "tool",
]
