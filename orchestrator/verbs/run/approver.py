"""This module identifies who approves a tool call, and stops an agent from approving its own."""

import os
from contextlib import suppress

from orchestrator.model.errors import SegueError
from orchestrator.session.events import Answerer
from orchestrator.system.tool_processes import sessions_behind
from orchestrator.verbs.connection import Connection


def identify_approver(connection: Connection, via: str = "") -> Answerer:
    """Raises if the caller is a tool process of one of this store's sessions."""
    if connection.token:
        return Answerer(via=via, token=connection.token)
    reader = connection.archive.open()
    for session in sorted(sessions_behind(connection.env)):
        if reader and reader.head(session):
            raise SegueError(
                f"This was started by a tool of session {session}, and an agent cannot grant permissions.",
                "A person has to answer, from a terminal of their own.",
                code="forbidden",
            )
    terminal = None
    with suppress(OSError):
        terminal = os.ttyname(0)
    return Answerer(via=via, uid=os.getuid(), pid=os.getpid(), terminal=terminal)
