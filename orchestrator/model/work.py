"""Defines how a session's work in a git worktree is identified."""

from orchestrator.model.record import Record


class Work(Record):
    """The changes from one tree to another. The objects are in the user's repository."""

    base: str
    tree: str
    after_check: str = ""
    """The tree once a check had run on it. What the check left behind is not part of the work."""
