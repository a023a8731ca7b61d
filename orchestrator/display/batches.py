"""This module words a batch's progress, for the command and for programs."""

from collections.abc import Mapping
from typing import Any

from orchestrator.model.text import usd

_ORDER = ("done", "failed", "interrupted", "purged", "waiting", "running", "queued")
_BAR = 20


def tally(counts: Mapping[Any, int], spent: float = 0) -> str:
    parts = [f"{counts[status]:,} {status}" for status in _ORDER if counts.get(status)]
    return ", ".join([*parts, usd(spent)] if spent else parts)


def bar(counts: Mapping[Any, int], spent: float) -> str:
    ended = counts.get("done", 0) + counts.get("failed", 0)
    filled = _BAR * ended // max(sum(counts.values()), 1)
    return f"[{'#' * filled:-<{_BAR}}] {tally(counts, spent)}"
