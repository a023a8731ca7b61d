"""This module identifies who approves a tool call, and stops an agent from approving its own."""

import os
from contextlib import suppress

from orchestrator.model.errors import SegueError
from orchestrator.session.events import Answerer
from orchestrator.system.tool_processes import sessions_behind
from orchestrator.verbs.connection import Connection


def refuse_tools(connection: Connection, cannot: str, instead: str) -> None:
    """Raises if a local caller is a tool process of one of this store's sessions."""
    reader = None if connection.token else connection.archive.open()
    for session in sorted(sessions_behind(connection.env)) if reader else ():
        if reader and reader.head(session):
            raise SegueError(
                f"This was started by a tool of session {session}, and an agent cannot {cannot}.",
                f"A person has to {instead}, from a terminal of their own.",
                code="forbidden",
            )


def identify_approver(connection: Connection, via: str = "") -> Answerer:
    """Raises if the caller is a tool process of one of this store's sessions."""
    if connection.token:
        return Answerer(via=via, token=connection.token)
    refuse_tools(connection, "grant permissions", "answer")
    terminal = None
    with suppress(OSError):
        terminal = os.ttyname(0)
    return Answerer(via=via, uid=os.getuid(), pid=os.getpid(), terminal=terminal)
