"""These verbs wait for a session, resume it, interrupt it, and read or upgrade its agent."""

from pathlib import Path

from orchestrator.model.binding import Binding
from orchestrator.model.errors import BadInput
from orchestrator.model.team import AgentConfig, Team
from orchestrator.session import commands as c
from orchestrator.session.events import SessionChanged
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run import bindings
from orchestrator.verbs.run.approver import identify_approver
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.run.follow import Began, Result, current_result, status_only
from orchestrator.verbs.run.inputs import choose_agent, directory
from orchestrator.verbs.run.resuming import at_work, give_keys, resume_commands
from orchestrator.verbs.run.sessions import WaitingWrite
from orchestrator.verbs.run.shared_watch import Following
from orchestrator.verbs.verb import SessionRequest, SessionWrite


class Wait(SessionRequest, Following, access="run"):
    """Waits for a session, and retries whatever stopped for a key, a budget, a directory or a crash."""

    use_my_keys: Allowed[bool] = False
    """The session and its sub-agents go on with this caller's keys, whichever they had."""
    binding: Binding | None = None
    """The open turn's Python calls go to this from now on, if the program that had them has gone."""

    def changes(self) -> list[c.Command]:
        return []

    def handle(self, connection: Connection) -> Result:
        session, changes = connection.archive.resolve(self.session), self.changes()
        stopped = resume_commands(connection, session)
        streams = dict.fromkeys([session, *(each.stream for each in stopped)])
        envelopes = [command(stream, each) for stream in streams for each in changes]
        envelopes += [*bindings.for_wait(connection, session, self.binding), *stopped]

        keys = give_keys(connection, session, at_work) if self.use_my_keys else []

        def resume() -> None:
            connection.post([*keys, *envelopes], connection.env)
            if not connection.link.running() and current_result(connection.archive, session) is None:
                connection.link.resume(session, connection.env)

        connection.tell(Began(session=session))
        return self.follow(connection, session, resume)


class MoveAndWait(Wait):
    """Like `Wait`, but first changes the session's directory."""

    cwd: Path

    def changes(self) -> list[c.Command]:
        return [c.UpdateSession(change=SessionChanged(cwd=directory(self.cwd)))]


class Upgrade(SessionWrite, WaitingWrite):
    """Moves the session and its running sub-agents to another definition, even while calls wait."""

    team: Team

    def handle(self, connection: Connection) -> Result:
        session = connection.archive.resolve(self.session)
        choose_agent(self.team, connection.archive.info(session).agent)

        def upgrade() -> None:
            order = connection.named(command(session, c.Upgrade(team=self.team)))
            connection.post([order], fallback_env=connection.env_for(session))
            connection.tell(Began(session=session))

        if self.detach:
            upgrade()
            return status_only(connection.archive, session, "running")
        return self.follow(connection, session, upgrade)


class SetPlanMode(SessionWrite):
    """Lets the agent only read, or ends that. A busy session takes it at its next safe point."""

    on: bool

    def handle(self, connection: Connection) -> None:
        state = connection.archive.state(connection.archive.resolve(self.session))
        if self.on and state.setup.team and state.chosen.model.external:
            raise BadInput("Plan mode cannot be enforced on an external agent, which has its own tools.")
        if not self.on:
            identify_approver(connection)
        order = command(state.id, c.UpdateSession(change=SessionChanged(plan_mode=self.on)))
        if state.turn:
            connection.post([connection.named(order)], fallback_env=connection.env)
        else:
            connection.apply([order], fallback_env=connection.env)


class Resume(SessionRequest, access="run"):
    """Retries whatever stopped, and does not wait."""

    def handle(self, connection: Connection) -> None:
        session = connection.archive.resolve(self.session)
        if not (stopped := resume_commands(connection, session)) and connection.link.running():
            raise BadInput("Nothing here has stopped.")
        connection.post(stopped, connection.env)
        connection.link.resume(session, connection.env)


class Interrupt(SessionWrite, access="run"):
    """Stops the current turn, and the sub-agents that it waits for."""

    def handle(self, connection: Connection) -> Result:
        session = connection.archive.resolve(self.session)
        connection.apply([command(session, c.Interrupt())])
        return current_result(connection.archive, session) or status_only(
            connection.archive, session, "running"
        )


class ReadAgent(SessionRequest, access="read"):
    """Returns the session's agent. An imported session may have none."""

    default: Allowed[bool] = False
    """The default agent of its team, even after a handoff."""

    def handle(self, connection: Connection) -> AgentConfig | None:
        state = connection.archive.state(connection.archive.resolve(self.session))
        if not (team := state.setup.team):
            return None
        return team.agents[team.default_agent] if self.default else state.agent


class ListTeam(SessionRequest, access="read"):
    """Returns the description of each agent that can be spawned in the session, its own sub-agents first."""

    def handle(self, connection: Connection) -> dict[str, str]:
        state = connection.archive.state(connection.archive.resolve(self.session))
        agents = state.setup.team.agents if state.setup.team else {}
        return {
            name: agents[name].description for name in (*(state.agent.sub_agents if agents else ()), *agents)
        }
