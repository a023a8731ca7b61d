"""Defines the options that evaluations, what-ifs and bisections share."""

from pathlib import Path

from orchestrator.verbs.run.batches import CONCURRENCY
from orchestrator.verbs.verb import Request

MAX_COST = 25.0
"""The cap of an experiment that is given none, if its models have prices."""
MAX_REPEATS = 1000


class Experiment(Request):
    """Running one again does only what is unfinished, and grades again if a grader has changed."""

    name: str | None = None
    labels: dict[str, str] = {}
    check: str | None = None
    graders: list[Path] = []
    """More files and folders that belong to the check."""
    editable: list[str] = []
    """Paths or patterns that the agent may change, although they look like the check's."""
    live: list[str] = []
    """Patterns of the tools that may reach outside, or `network`, or `hooks`."""
    sandbox: bool = True
    concurrency: int = CONCURRENCY
    sessions_per_actor: int = 1
    max_cost: float | None = None
    requests_per_minute: float | None = None
    timeout: float | None = None
    retry_failed: bool = False
    """Run the trials again that ended in an error. One that failed is a result."""
    redo: bool = False
    """Run every trial again, from today's files."""
    dry_run: bool = False
    detach: bool = False
    stop: bool = False
