"""These helpers bind a message to its sender, and give an open turn to another call on purpose."""

import secrets
from collections.abc import Iterator, Mapping

from eventstore.records import Envelope
from orchestrator.model.binding import Binding
from orchestrator.model.errors import BadInput
from orchestrator.model.labels import checked
from orchestrator.model.team import Team
from orchestrator.queries.archive import Archive
from orchestrator.session import commands as c
from orchestrator.session.binding import is_another
from orchestrator.session.events import MessageAdded
from orchestrator.session.fold import decode
from orchestrator.system.presence import present
from orchestrator.verbs.blockers import blockers
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.run.earlier_runs import first_setup
from orchestrator.verbs.verb import Update


class StandsIn(Update):
    """The caller's agent stands in, for this session, for the one with this `Code.id`."""

    session: str
    code: str


class StandsBy(Update):
    """The turn stays with the call that has it, whose program is still there."""


def checked_caller(caller: Mapping[str, str] | None) -> dict[str, str]:
    try:
        return checked(caller)
    except BadInput as error:
        raise BadInput(f"`caller` has the form of labels. {error}") from None


def for_token(connection: Connection, binding: Binding | None, to: Team | str) -> Binding | None:
    """Adds what a server knows to a message for a new team or a session: the token, and its own program."""
    if connection.token is None:
        return binding
    if binding is None:
        if (agent := _python_agent(connection.archive, to)) is None:
            return None
        ours = connection.program
        binding = Binding(program=ours.id, deps=ours.deps) if ours and agent in ours.agents else Binding()
    return binding.model_copy(update={"token": connection.token})


def _python_agent(archive: Archive, of: Team | str) -> tuple[str, str] | None:
    """Returns the agent's name and version, if a program has its tools."""
    if isinstance(of, Team):
        return (of.default_agent, of.agents[of.default_agent].version) if of.code else None
    with archive.reader.snapshot():
        if not (info := archive.info(of)).seq and (setup := first_setup(archive, of)) and setup.team:
            return _python_agent(archive, setup.team)
    return (info.agent, info.version) if info.code else None


def for_message(binding: Binding | None, caller: Mapping[str, str]) -> Binding | None:
    if not (binding or caller):
        return None
    named = {"turn": secrets.token_hex(8), "caller": checked_caller(caller)}
    return (binding or Binding()).model_copy(update=named)


def must_wait(archive: Archive, session: str, binding: Binding | None) -> bool:
    """Whether a message with this binding waits for the end of the session's open turn."""
    return binding is not None and is_another(archive.state(session), binding)


def _rebind(session: str, binding: Binding, turn: str) -> Envelope:
    return envelope(c.COMMANDS, session, c.Rebind(binding=binding.model_copy(update={"turn": turn})))


def _queued(archive: Archive, session: str, id: str | None = None) -> Iterator[Binding]:
    for _, it in archive.reader.inbox(session):
        if it.type in ("start", "send") and id in (None, it.id):
            order = c.COMMANDS.decode(it.type, it.version, it.body)
            assert isinstance(order, c.Start | c.Send)
            if id or isinstance(order, c.Start) or not order.at:
                yield order.binding or Binding()


def _is_held(connection: Connection, session: str, holder: Binding) -> bool | None:
    """Whether the call that has a turn can still run its tools. None if its program is on another machine."""
    if not holder.id or any(info.need == "program" for info in blockers(connection.archive, session)):
        return False
    return present(connection.home / "scratch", holder.program)


def for_wait(connection: Connection, session: str, binding: Binding | None) -> list[Envelope]:
    """Returns the command that gives the open or next turn to the waiting call, if nobody has it."""
    if binding is None:
        return []
    with connection.archive.reader.snapshot():
        info, queued = connection.archive.info(session), next(_queued(connection.archive, session), None)
        holder = (queued or Binding()) if info.turn is None else Binding(id=info.binding, program=info.home)
        held = _is_held(connection, session, holder) is not False
    if held:
        connection.tell(StandsBy())
        return []
    if binding.code and info.seq:
        connection.tell(StandsIn(session=session, code=info.code))
    turn = queued.turn if info.turn is None and queued else info.turn
    return [] if turn is None else [_rebind(session, binding, turn)]


def for_repeat(
    connection: Connection, session: str, prompt: Envelope | None, binding: Binding | None
) -> list[Envelope]:
    """Returns the command that gives a repeated message's turn to the repeat, unless it has ended.

    Without a `prompt`, the message is the session's first.
    """
    if binding is None or not connection.repeated:
        return []
    reader = connection.archive.reader
    with reader.snapshot():
        earlier, ended = next(_queued(connection.archive, session, prompt and prompt.id), None), False
        made = reader.outcome(prompt.id) if prompt else {"after": 0, "seq": 2}
        span = (made["after"], made["seq"]) if made and "seq" in made else (0, 0)
        for stored in list(reader.scan(session, ["message_added"], *span)):
            added = decode(stored)
            assert isinstance(added, MessageAdded)
            last = reader.last_of(session, "turn_ended")
            earlier, ended = added.binding or Binding(), bool(last and last.seq > stored.seq)
    if earlier is None:
        return []
    # A repeat is the same caller's, so its own program may give the turn fresh `deps`.
    info = connection.archive.info(session)
    holder = Binding(id=info.binding, program=info.home) if info.turn == earlier.turn else earlier
    if not ended and holder.program != binding.program and _is_held(connection, session, holder):
        connection.tell(StandsBy())
        return []
    if binding.code:
        connection.tell(StandsIn(session=session, code=earlier.code))
    return [] if ended else [_rebind(session, binding, earlier.turn)]
