"""These verbs begin a turn: they start a session or a sub-agent, or send a message."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from eventstore.records import Envelope
from orchestrator.config.keys import Keys
from orchestrator.config.slash import addressee, expand_command, typed_command
from orchestrator.model.binding import Binding, Code
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import Message
from orchestrator.model.labels import checked, joined
from orchestrator.model.team import Budget, Team
from orchestrator.model.times import moment, require_ahead, written
from orchestrator.queries.archive import Archive
from orchestrator.queries.concealment import served_outline
from orchestrator.session import commands as c
from orchestrator.session.events import SessionChanged, Setup
from orchestrator.session.team import title_for
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.keys import for_agent, for_session
from orchestrator.verbs.permission import Allowed, Caller, Permit
from orchestrator.verbs.run import bindings
from orchestrator.verbs.run.approver import identify_approver
from orchestrator.verbs.run.attachments import Attachment, message_with
from orchestrator.verbs.run.caps import require_amount, require_prices
from orchestrator.verbs.run.earlier_runs import MadeBy, first_setup, other_definition
from orchestrator.verbs.run.envelopes import command, open_tab
from orchestrator.verbs.run.follow import Began, Result, status_only
from orchestrator.verbs.run.inputs import (
    choose_agent,
    directory,
    sandbox_setting,
    storable_text,
    tries_for,
    user_text,
)
from orchestrator.verbs.run.resuming import give_keys, resume_commands, stalled
from orchestrator.verbs.run.shared_watch import Following
from orchestrator.verbs.verb import Notice, SessionWrite, Write


def _require_served(team: Team, caller: Caller) -> Team:
    """Returns the served team that the caller means, by itself or by its outline."""
    if team in caller.served.values():
        return team
    if (whole := caller.served.get(team.path)) and team == served_outline(team.path, whole):
        return whole
    raise caller.forbidden("start any agent but those that are served")


# A `run` token chooses no code and no directory, and may only turn the sandbox on.
ServedTeam = Annotated[Team, Permit(check=_require_served)]
ServerDirectory = Annotated[Path | None, Permit(only=(Path(),))]
SandboxOn = Annotated[bool | None, Permit(only=(True,))]


class WaitingWrite(Write, Following):
    """A write that makes a session run, and then waits for its result."""

    detach: Allowed[bool] = False
    """Return as soon as the command is on disk."""

    def deliver(
        self,
        connection: Connection,
        session: str,
        envelopes: Sequence[Envelope],
        prompt: Envelope | None,
        blobs: Mapping[str, bytes],
        binding: Binding | None = None,
    ) -> Result:
        rebind = bindings.for_repeat(connection, session, prompt, binding)

        def post() -> None:
            # A plain message resumes its own session. A repeat is dropped, and a bound one may be held back.
            stopped = resume_commands(connection, session) if connection.repeated or known else []
            others = [each for each in stopped if connection.repeated or binding or each.stream != session]
            keys = give_keys(connection, session, stalled) if known and not connection.repeated else []
            if keys and bindings.must_wait(connection.archive, session, binding):
                keys = []  # The stalled turn is someone else's.
            connection.post([*keys, *envelopes, *rebind, *others], connection.env, blobs=blobs)
            connection.tell(Began(session=session))

        known = envelopes[0].type != "start"
        if self.detach:
            post()
            return status_only(connection.archive, session, "running" if prompt else "idle")
        return self.follow(connection, session, post, prompt)


class BoundWrite(WaitingWrite):
    """A write that begins a turn, whose Python calls are bound to the sender."""

    caller: Allowed[dict[str, str]] = {}
    """Strings that are stored with the turn, for its Python tools to read."""
    binding: Binding | None = None
    traceparent: Allowed[str | None] = Field(default=None, max_length=55)
    """The sender's span, which becomes the parent of the turn's."""

    def bound(self, connection: Connection, to: Team | str) -> Binding | None:
        return bindings.for_message(bindings.for_token(connection, self.binding, to), self.caller)


class Start(BoundWrite, access="run"):
    """Starts a session. The caller reads the agent file, since the file is on the caller's machine."""

    team: ServedTeam
    prompt: Allowed[str | None] = None
    attachments: Allowed[tuple[Attachment, ...]] = ()
    agent: str | None = None
    cwd: ServerDirectory = None
    yolo: bool = False
    sandbox: SandboxOn = None
    """None leaves it to the agent file."""
    max_cost: Allowed[float | None] = None
    until: str | None = None
    """A command that must pass for a turn to be done."""
    tries: int | None = None
    title: Allowed[str | None] = None
    tab: Allowed[bool] = True
    labels: Allowed[dict[str, str]] = {}

    def input(self) -> object:
        """Leaves out the definition, the directory and the cap, which may differ in a rerun script."""
        chosen = choose_agent(self.team, self.agent)
        return (
            self.prompt,
            chosen.name,
            chosen.output and chosen.output.name,
            *self.attachments,
            *sorted(self.labels.items()),
            *filter(None, [self.caller]),
        )

    def released_input(self, archive: Archive, session: str) -> object:
        chosen, first = choose_agent(self.team, self.agent), first_setup(archive, session)
        then = first.team.agents.get(chosen.name, chosen) if first and first.team else chosen
        given = self.prompt, chosen.name, then.instruction, chosen.output and chosen.output.name
        return None if self.labels or self.caller else (*given, *self.attachments)

    def prepared(self, connection: Connection, session: str) -> tuple[Setup, Message, dict[str, bytes]]:
        """Checks the request, and returns what is stored of it. With no prompt, the message is empty."""
        team, chosen = self.team, choose_agent(self.team, self.agent)
        require_amount(self.max_cost, "max_cost")
        require_prices(team, chosen.name, self.max_cost is not None)
        cwd = directory(self.cwd)
        keys = Keys(team, connection.env, folders=[cwd])
        redact = chosen.redaction == "all"
        text = None if self.prompt is None else user_text(self.prompt, keys, redact)
        setup = Setup(
            title=title_for(self.title or text or f"{Path(team.path).stem} {session[:6]}"),
            cwd=cwd,
            team=team,
            agent=addressee(chosen, text or ""),
            yolo=self.yolo,
            check=self.until and keys.scrub(self.until),
            tries=tries_for(self.until, self.tries, has_checks=False),
            sandbox=sandbox_setting(team, self.sandbox),
            owner=connection.token,
            fingerprint=for_agent(connection.env, team, chosen.name),
            labels=checked(self.labels),
            quoted_title=bool(self.labels and text and not self.title),
            pots={f"{session}/max-cost": Budget(max_cost=self.max_cost)} if self.max_cost else {},
        )
        text = text and expand_command(chosen, text, connection.env)
        message, blobs = message_with(
            text or "", self.attachments, lambda whole: whole and user_text(whole, keys, redact)
        )
        return setup, message, blobs

    def handle(self, connection: Connection) -> Result:
        team, session = self.team, connection.new_session()
        setup, message, blobs = self.prepared(connection, session)
        binding = self.bound(connection, team)
        opening = message if message.text else None
        order = c.Start(setup=setup, message=opening, binding=binding, traceparent=self.traceparent)
        first = connection.named(command(session, order))
        tab = [connection.named(open_tab(session))] if self.tab else []
        if made_by := other_definition(connection.archive, session, setup) if connection.repeated else "":
            said = f"The id `{self.id}` was run by {made_by}. Give a new id to run this one."
            connection.tell(MadeBy(text=said, definition=made_by))
        result = self.deliver(
            connection, session, [first, *tab], first if message.text else None, blobs, binding
        )
        return replace(result, made_by=made_by)


class Send(SessionWrite, BoundWrite, access="run"):
    """Queues a message. A busy session takes it at its next safe point."""

    text: Allowed[str]
    attachments: Allowed[tuple[Attachment, ...]] = ()
    entitle: Allowed[bool] = False
    """Name the session after this message."""
    labels: Allowed[dict[str, str]] = {}
    """Added to the session's. If one has another value there, nothing is sent."""
    after: Allowed[float | None] = None
    """Deliver it in this many seconds, and return at once."""
    at: Allowed[str | None] = None
    """Deliver it at this time, and return at once."""
    unless_message: Allowed[bool] = False
    """Drop it if the user writes before then."""

    def _due(self, repeated: bool) -> float | None:
        if self.after is not None and self.at is not None:
            raise BadInput("A message is sent after a duration or at a time, but not both.")
        now = time.time()
        at = moment(self.at) if self.at is not None else None if self.after is None else now + self.after
        if at is None and self.unless_message:
            raise BadInput("Only a message for later can be dropped when you write first.", "Give its time.")
        return at if at is None or repeated else require_ahead(at, now)

    def change(self) -> SessionChanged:
        return SessionChanged()

    def skips_approval(self) -> bool:
        return False

    def handle(self, connection: Connection) -> Result:
        if self.skips_approval():
            identify_approver(connection)
        at = self._due(connection.repeated)
        session, text, change = connection.archive.resolve(self.session), self.text, self.change()
        if self.labels:
            joined(connection.archive.info(session).labels, self.labels)
        if self.entitle:
            change = change.model_copy(update={"title": title_for(storable_text(connection, session, text))})
        # Finding the agent replays the log, so a plain message skips it. The name is checked here,
        # since the message would still be delivered if the session refused the change.
        if text.lstrip().startswith("/") or change.agent:
            setup = connection.archive.state(session).setup
            if team := change.team or setup.team:
                agent = choose_agent(team, change.agent or setup.agent)
                if (successor := addressee(agent, text)) != agent.name:
                    change = change.model_copy(update={"agent": successor})
                if typed_command(agent, text) and not (text := expand_command(agent, text, connection.env)):
                    return self._only_change(connection, session, change)
        whole, blobs = message_with(text, self.attachments, lambda it: storable_text(connection, session, it))
        fingerprint = (
            for_agent(connection.env, change.team, change.agent or change.team.default_agent)
            if change.team
            else for_session(connection.env, connection.archive, session)
        )
        binding = self.bound(connection, change.team or session)
        message = c.Send(
            message=whole,
            fingerprint=fingerprint,
            yolo=self.skips_approval(),
            labels=self.labels,
            binding=binding,
            traceparent=self.traceparent,
            at=at,
            unless_message=self.unless_message,
        )
        if at is not None:
            if change != SessionChanged():
                raise BadInput("A message for later cannot change the session's agent or directory.")
            if fingerprint is None:
                raise BadInput(f"Session {session} has no agent yet.", Remedy("give_agent"))
            later = connection.named(command(session, message))
            connection.post([later], connection.env, blobs=blobs)
            return replace(
                status_only(connection.archive, session),
                reason=f"Queued as {later.id[:8]}, for {written(at)}.",
            )
        update = c.UpdateSession(change=change, binding=binding)
        orders: list[c.Command] = [update] if change != SessionChanged() else []
        envelopes = [connection.named(command(session, each)) for each in (*orders, message)]
        return self.deliver(connection, session, envelopes, envelopes[-1], blobs, binding)

    def _only_change(self, connection: Connection, session: str, change: SessionChanged) -> Result:
        """A command that names an agent and has no prompt starts no turn."""
        connection.post([connection.named(command(session, c.UpdateSession(change=change)))], connection.env)
        connection.tell(Notice(text=f"{change.agent or 'The same agent'} takes the next message."))
        return status_only(connection.archive, session)


class ChangeAndSend(Send):
    """Like `Send`, but first changes the session's agent, directory or need for approvals."""

    team: Team | None = None
    agent: str | None = None
    cwd: Path | None = None
    yolo: bool = False
    """Run tools without approval, for this turn only."""

    def input(self) -> object:
        strings = *sorted(self.labels.items()), *filter(None, [self.caller, self.after, self.at])
        return self.session, self.text, self.agent, *self.attachments, *strings

    def skips_approval(self) -> bool:
        return self.yolo

    def change(self) -> SessionChanged:
        return SessionChanged(
            team=self.team,
            agent=choose_agent(self.team, self.agent).name if self.team else self.agent,
            cwd=directory(self.cwd) if self.cwd else None,
        )


class Spawn(SessionWrite, BoundWrite, access="run"):
    """Starts a sub-agent under the session. The result is the sub-agent's."""

    agent: Allowed[str]
    task: Allowed[str]
    name: Allowed[str] = ""
    worktree: bool = False
    code: Code | None = None

    def handle(self, connection: Connection) -> Result:
        parent, child = connection.archive.resolve(self.session), connection.new_session()
        task = storable_text(connection, parent, self.task)
        env = connection.env_for(parent)
        keys = for_session(env, connection.archive, parent) if env else None
        binding = self.bound(connection, parent)
        order = c.Spawn(
            child=child,
            agent=self.agent,
            task=task,
            fingerprint=keys,
            worktree=self.worktree,
            name=self.name,
            binding=binding,
            code=self.code,
            traceparent=self.traceparent,
        )

        def start() -> None:
            connection.apply([command(parent, order)], env)
            if rebind := bindings.for_repeat(connection, child, None, self.binding):
                connection.post(rebind)
            connection.tell(Began(session=child))

        if self.detach:
            start()
            return status_only(connection.archive, child, "running")
        return self.follow(connection, child, start)
