"""Segue: an event-sourced orchestrator for long-running AI agents. Only `__all__` is public."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.model.errors import BadInput, SegueError

if TYPE_CHECKING:
    from orchestrator.client.api import Client
    from orchestrator.verbs.context.compaction import Compacted
    from orchestrator.verbs.run.follow import Result

__all__ = ["BadInput", "Client", "Compacted", "Result", "SegueError"]

# Every command imports this package, and most have no use for these.
_ON_DEMAND = {"Client": "client.api", "Compacted": "verbs.context.compaction", "Result": "verbs.run.follow"}


def __getattr__(name: str) -> object:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"orchestrator.{_ON_DEMAND[name]}"), name)
