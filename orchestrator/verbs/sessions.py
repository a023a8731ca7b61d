"""Starting sessions, talking to them and waiting for them."""

import math
from collections.abc import Sequence
from pathlib import Path

from eventstore.records import Envelope
from orchestrator.config.keys import Keys
from orchestrator.config.slash import expand_command
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Message
from orchestrator.model.team import Agent, Budget, Team
from orchestrator.session import commands as c
from orchestrator.session.events import SessionChanged, Setup
from orchestrator.session.team import title_for
from orchestrator.tabs import workspace as tabs
from orchestrator.verbs.budgets import require_prices
from orchestrator.verbs.connection import Connection, envelope, new_session_id
from orchestrator.verbs.follow import Observer, Result, blockers, follow, standing

MAX_TEXT = 8_000_000


def command(session: str, what: c.Command) -> Envelope:
    return envelope(c.COMMANDS, session, what)


def open_tab(session: str) -> Envelope:
    return envelope(tabs.COMMANDS, tabs.STREAM, tabs.Open(session=session))


def user_text(text: str, keys: Keys) -> str:
    """What a user typed, as it may be stored."""
    if not text.strip():
        raise BadInput("The text is blank. Give some, or `-` to read it from standard input.")
    if len(text) > MAX_TEXT:
        raise BadInput(f"The text is over {MAX_TEXT:,} characters. Put it in a file for the agent to read.")
    return keys.scrub(text)


def directory(cwd: Path | None) -> str:
    path = (cwd or Path()).expanduser()
    if not path.is_dir():
        raise BadInput(f"{path} is not a directory.")
    return str(path.resolve())


def choose_agent(team: Team, name: str | None) -> Agent:
    if name is not None and name not in team.agents:
        raise BadInput(f"{team.path} has no agent `{name}`. It has: {', '.join(team.agents)}.")
    return team.agents[name or team.default_agent]


def cost_cap(owner: str, max_cost: float | None) -> dict[str, Budget]:
    if max_cost is None:
        return {}
    if not 0 < max_cost < math.inf:
        raise BadInput("--max-cost takes an amount in USD above 0.")
    return {f"{owner}/max-cost": Budget(max_cost=max_cost)}


def start(
    connection: Connection,
    team: Team,
    prompt: str | None,
    *,
    session: str | None = None,
    agent: str | None = None,
    cwd: Path | None = None,
    yolo: bool = False,
    max_cost: float | None = None,
    title: str | None = None,
    detach: bool = False,
    observer: Observer | None = None,
) -> Result:
    session, chosen = session or new_session_id(), choose_agent(team, agent)
    require_prices(team, chosen.name, max_cost is not None)
    text = None if prompt is None else user_text(prompt, Keys(team, connection.env))
    setup = Setup(
        title=title_for(title or text or f"{Path(team.path).stem} {session[:6]}"),
        cwd=directory(cwd),
        team=team,
        agent=chosen.name,
        yolo=yolo,
        pots=cost_cap(session, max_cost),
    )
    message = (
        None if text is None else Message(origin="user", text=expand_command(chosen, text, connection.env))
    )
    first = command(session, c.Start(setup=setup, message=message))
    return _deliver(
        connection, session, [first, open_tab(session)], first if message else None, detach, observer
    )


def send(
    connection: Connection,
    session: str,
    text: str,
    *,
    change: SessionChanged | None = None,
    detach: bool = False,
    observer: Observer | None = None,
) -> Result:
    # Finding the agent takes a fold, which a plain message goes without.
    needs_agent = text.lstrip().startswith("/") or (change and change.agent)
    if needs_agent and (agent := _addressee(connection, session, change or SessionChanged())):
        text = expand_command(agent, text, connection.env)
    prompt = command(session, c.Send(message=Message(origin="user", text=said(connection, session, text))))
    envelopes = [*([command(session, c.Change(change=change))] if change else []), prompt]
    below = [each for each in _resumptions(connection, session) if each.stream != session]
    return _deliver(connection, session, [*envelopes, *below], prompt, detach, observer)


def _addressee(connection: Connection, session: str, change: SessionChanged) -> Agent | None:
    """Checks the name here, since the message would still be delivered if the session refused the change."""
    setup = connection.archive.state(session).setup
    team = change.team or setup.team
    return choose_agent(team, change.agent or setup.agent) if team else None


def said(connection: Connection, session: str, text: str) -> str:
    """`user_text` for a session that exists."""
    return user_text(text, Keys(None, connection.env, connection.archive.info(session).key))


def spawn(
    connection: Connection,
    parent: str,
    agent: str,
    task: str,
    *,
    child: str | None = None,
    worktree: bool = False,
    detach: bool = False,
    observer: Observer | None = None,
) -> Result:
    child = child or new_session_id()
    order = c.Spawn(child=child, agent=agent, task=said(connection, parent, task), worktree=worktree)

    def start_child() -> None:
        connection.apply([command(parent, order)], connection.env_for(parent))

    if detach:
        start_child()
        return Result(child, "running")
    return follow(connection, child, observer, start_child)


def wait(
    connection: Connection, session: str, *, cwd: Path | None = None, observer: Observer | None = None
) -> Result:
    """Also tries again what stopped for a key, a budget, a directory or a crash."""
    envelopes = _resumptions(connection, session)
    if cwd is not None:
        moved = c.Change(change=SessionChanged(cwd=directory(cwd)))
        streams = dict.fromkeys([session, *(each.stream for each in envelopes)])
        envelopes = [*(command(stream, moved) for stream in streams), *envelopes]

    def resume() -> None:
        connection.link.send(envelopes, env=connection.env)
        if not connection.link.running() and standing(connection.archive, session) is None:
            connection.link.resume(session, connection.env)

    return follow(connection, session, observer, resume)


def interrupt(connection: Connection, session: str) -> Result:
    connection.apply([command(session, c.Interrupt())])
    return standing(connection.archive, session) or Result(session, "running")


def approve(connection: Connection, request: str, approved: bool, text: str = "") -> str:
    """Answers a call, named by its id or by a session that waits for just one. Returns its session."""
    name, _, number = request.strip().partition(":")
    session = connection.archive.resolve(name)
    asking = [connection.archive.info(session), *blockers(connection.archive, session)]
    waiting = {each["id"] for info in asking for each in info.approvals}
    if not number and len(waiting) > 1:
        raise BadInput(f"Several requests are waiting. Name one of: {', '.join(sorted(waiting))}.")
    if not number and waiting:
        session, _, number = min(waiting).partition(":")
    if f"{session}:{number}" not in waiting:
        raise BadInput(f"No request `{request}` is waiting. `segue approvals` lists those that are.")
    answer = c.Approve(asked=int(number), approved=approved, text=text and said(connection, session, text))
    connection.apply([command(session, answer)], connection.env_for(session))
    return session


def _resumptions(connection: Connection, session: str) -> list[Envelope]:
    stopped = blockers(connection.archive, session)
    return [command(info.session, c.Resume()) for info in stopped if info.parked or not info.approvals]


def _deliver(
    connection: Connection,
    session: str,
    envelopes: Sequence[Envelope],
    prompt: Envelope | None,
    detach: bool,
    observer: Observer | None,
) -> Result:
    def post() -> None:
        connection.link.send(envelopes, env=connection.env)

    if detach:
        post()
        return Result(session, "running" if prompt else "idle")
    return follow(connection, session, observer, post, prompt)
