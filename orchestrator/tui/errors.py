"""This module says which errors the workspace shows as a message, and how it words them."""

from orchestrator.display.remedies import error_message
from orchestrator.model.errors import SegueError

FAILURES = (SegueError, OSError)
"""The errors that are shown as a message. Any other is a bug."""


def error_text(error: BaseException) -> str:
    return error_message(error, "screen")
