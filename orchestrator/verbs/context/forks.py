"""These verbs start a session from another one: `Fork` with a copy of its context, and `Clear` with none."""

import time
from pathlib import Path

from orchestrator.files.fork_directory import copy_as_it_was
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.team import Team
from orchestrator.model.text import one_line
from orchestrator.queries.archive import not_started
from orchestrator.queries.changes import checkpoint_near, session_steps
from orchestrator.session.commands import Adopt, Continue, Start, UpdateSession
from orchestrator.session.context_moves import require_adoptable
from orchestrator.session.events import SessionChanged, SessionRestored, Setup
from orchestrator.session.fold import decode
from orchestrator.session.state import State
from orchestrator.session.team import title_for
from orchestrator.session.trials import is_unfinished
from orchestrator.system.git_root import git_root
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import repository_of
from orchestrator.verbs.keys import for_agent
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.caps import require_prices
from orchestrator.verbs.run.envelopes import command, open_tab
from orchestrator.verbs.run.inputs import directory, sandbox_setting
from orchestrator.verbs.run.models import replaced_agent
from orchestrator.verbs.verb import SessionWrite


def at_safe_point(connection: Connection, session: str, at: int | None = None) -> State:
    """Returns the session's state after event `at`, or at its latest safe point."""
    state = connection.archive.state(session, at)
    if not state.seq:
        raise not_started(session)
    if at is None and not state.safe:
        state = connection.archive.state(session, state.safe_seq)
    require_adoptable(state)
    return state


def setup_from(source: State, title: str, owner: str | None) -> Setup:
    """Returns the setup for a new top-level session with the source's agent, rules and budgets."""
    setup = source.setup
    return Setup(
        title=title_for(title),
        cwd=setup.cwd,
        team=setup.team,
        agent=setup.agent,
        yolo=setup.yolo and not setup.trial,
        plan_mode=setup.plan_mode,
        sandbox=setup.sandbox,
        rules=setup.rules,
        pots=source.budgets,
        owner=owner,
        labels=setup.labels,
    )


def fork(
    connection: Connection,
    session: str,
    at: int | None = None,
    title: str | None = None,
    worktree: bool = False,
    team: Team | None = None,
    model: str | None = None,
    resume: bool = False,
) -> str:
    source, copy = at_safe_point(connection, session, at), connection.new_session()
    setup = setup_from(
        source, title or f"{one_line(source.setup.title, 40)} (fork {copy[:4]})", connection.token
    )
    # Going back to before a bundle arrived must not bring back the agent and the permissions that it had.
    last = connection.archive.reader.last_of(session, "session_restored")
    restored = decode(last) if last and last.seq > source.seq else None
    if isinstance(restored, SessionRestored):
        setup = Setup(title=setup.title, cwd=restored.cwd, owner=setup.owner)
    # It has today's labels, even if it starts from before they were added.
    setup = setup.model_copy(update={"labels": connection.archive.info(session).labels})
    if team or model:
        team, agent = replaced_agent(connection, setup, team, model)
        require_prices(team, agent, any(it.max_cost for it in setup.pots.values()))
        setup = setup.model_copy(
            update={
                "team": team,
                "agent": agent,
                "sandbox": sandbox_setting(team, source.confined or setup.sandbox),
            }
        )
    if resume and not (setup.team and is_unfinished(source)):
        raise BadInput(
            f"No turn is open after event {source.seq}, so there is none to resume.",
            "Choose an earlier event.",
        )
    moved = []
    if worktree and not (connection.repeated and connection.archive.reader.head(copy)):
        cwd = _own_directory(connection, source, copy, at is None)
        change = SessionChanged(cwd=cwd, worktree=git_root(Path(setup.cwd)) is not None)
        moved = [command(copy, UpdateSession(change=change))]
    adopt = Adopt(move="fork", source=session, at=source.seq, foreign=restored is not None)
    orders = [command(copy, Start(setup=setup)), *moved, command(copy, adopt)]
    if resume and setup.team:
        keys = for_agent(connection.env, setup.team, setup.agent)
        orders.append(command(copy, Continue(source=session, at=source.seq, fingerprint=keys)))
    connection.apply(orders, connection.env if resume else None)
    return copy


def _own_directory(connection: Connection, source: State, copy: str, latest: bool) -> str:
    work = session_steps(connection.archive, source.id)
    target, now = connection.home / "scratch" / copy / "worktree", latest and work.family[0].safe
    commit = None if now else checkpoint_near(work, source.seq, source.updated, time.time())
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    repository = repository_of(connection, work)
    original = Path(directory(Path(work.directory)))
    return str(copy_as_it_was(repository, original, commit, copy, target, connection.env))


class Fork(SessionWrite, access="run"):
    """Returns the new session's id."""

    at: Allowed[int | None] = None
    """Start after this event, not at the latest safe point."""
    title: Allowed[str | None] = None
    tab: Allowed[bool] = True
    worktree: bool = False
    """Give it a directory of its own, with the files as they were at that point."""

    team: Team | None = None
    model: str | None = None
    resume: bool = False
    """Go on with the turn that was open there, and add no message."""

    def handle(self, connection: Connection) -> str:
        session, agent = connection.archive.resolve(self.session), (self.team, self.model)
        copy = fork(connection, session, self.at, self.title, self.worktree, *agent, self.resume)
        if self.tab:
            connection.apply([open_tab(copy)])
        return copy


class Clear(SessionWrite, access="run"):
    """Starts an empty session with this one's agent, directory and settings, and returns its id."""

    def handle(self, connection: Connection) -> str:
        session, fresh = connection.archive.resolve(self.session), connection.new_session()
        # An agent that went on unseen would edit the same files as the new one.
        if (info := connection.archive.info(session)).status == "running" or info.approvals:
            raise BadInput(
                f"Session {session} is still working.", Remedy("interrupt", session), code="conflict"
            )
        source = connection.archive.state(session)
        if not (team := source.setup.team):
            raise BadInput(f"Session {session} has no agent yet.", Remedy("give_agent"))
        setup = setup_from(source, f"{Path(team.path).stem} {fresh[:6]}", connection.token)
        # A spending cap goes on counting. The agent file's budgets are for each session.
        caps = {name: cap for name, cap in setup.pots.items() if name in source.setup.pots}
        start = Start(setup=setup.model_copy(update={"pots": caps}))
        connection.apply([command(fresh, start)])
        connection.apply([open_tab(fresh)])
        return fresh
