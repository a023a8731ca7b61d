"""This module defines `AfterCommit`, by which an effect has its intent stored before it acts."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from orchestrator.model.ports import Ticket


class AfterCommit(NamedTuple):
    """The next step of an effect. The runner commits all recorded events, and only then calls `perform`."""

    perform: Callable[[], Awaitable["AfterCommit | None"]]
    ticket: Ticket | None = None
    """For a model request: the runner also waits out the endpoint's rate limit."""
