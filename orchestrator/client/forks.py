"""A new session that starts from another's context."""

from orchestrator.client.connection import Connection, new_session_id
from orchestrator.client.sessions import command, open_tab
from orchestrator.errors import BadInput
from orchestrator.session.adoption import require_adoptable
from orchestrator.session.commands import Adopt, Start
from orchestrator.session.events import Setup
from orchestrator.session.state import State


def at_safe_point(connection: Connection, session: str, at: int | None = None) -> State:
    """The session after event `at`, or at its latest safe point."""
    state = connection.archive.state(session, at)
    if not state.seq:
        raise BadInput(f"Session {session} has not started yet. Try again in a moment.")
    if at is None and not state.safe:
        state = connection.archive.state(session, state.safe_seq)
    require_adoptable(state)
    return state


def like(source: State, title: str) -> Setup:
    """A session of its own with the source's agent, and with the rules and budgets that bound the source."""
    setup = source.setup
    return Setup(
        title=title,
        cwd=setup.cwd,
        team=setup.team,
        agent=setup.agent,
        yolo=setup.yolo,
        rules=setup.rules,
        pots=source.pots,
    )


def fork(
    connection: Connection, session: str, at: int | None = None, *, title: str | None = None, tab: bool = True
) -> str:
    source, copy = at_safe_point(connection, session, at), new_session_id()
    start = Start(setup=like(source, title or f"{source.setup.title} (fork {copy[:4]})"))
    connection.apply([command(copy, start), command(copy, Adopt(move="fork", source=session, at=source.seq))])
    if tab:
        connection.apply([open_tab(copy)])
    return copy
