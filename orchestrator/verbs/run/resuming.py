"""These helpers make the commands that resume stopped sessions, or give them the caller's API keys."""

from collections.abc import Callable

from eventstore.records import Envelope
from orchestrator.config.fingerprints import own_among
from orchestrator.model.fingerprint import SERVER
from orchestrator.model.listing import Info
from orchestrator.session import commands as c
from orchestrator.verbs.blockers import blockers, family
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.keys import for_session, key_does_not_work, resumptions
from orchestrator.verbs.run.envelopes import command


def resume_commands(connection: Connection, session: str) -> list[Envelope]:
    """A session that has no key that works gets the caller's, and so do those that wait for it."""
    archive = connection.archive
    stopped = [info for info in blockers(archive, session) if info.parked or not info.approvals]
    orders = {info.session: c.Resume() for info in stopped if not info.waits_for_own_keys}
    orders |= resumptions(connection.env, archive, stopped)
    for info in stopped:
        if key_does_not_work(info) and connection.env_for(info.session):
            given = c.Resume(fingerprint=for_session(connection.env, archive, info.session))
            orders[info.session] = given
            while info.session != session and info.parent:
                orders[info.parent], info = given, archive.info(info.parent)
    return [command(*each) for each in orders.items()]


def at_work(connection: Connection, info: Info) -> bool:
    return info.due or info.status in ("running", "waiting")


def stalled(connection: Connection, info: Info) -> bool:
    """Whether a turn that a new message would queue behind has lost its keys."""
    return info.waits_for_own_keys or (info.status == "running" and not connection.link.running())


def give_keys(
    connection: Connection, session: str, wanted: Callable[[Connection, Info], bool]
) -> list[Envelope]:
    """Returns the commands that make the wanted turns, of a session and those below it, use these keys."""
    env, archive = connection.env, connection.archive
    return [
        command(info.session, c.Resume(fingerprint=for_session(env, archive, info.session)))
        for info in family(archive, session)
        if wanted(connection, info)
    ]


def restore_own_keys(
    connection: Connection, others: set[tuple[str, int]], servers_only: bool
) -> set[tuple[str, int]]:
    """Resumes the sessions that wait for exactly this environment's keys.

    It returns those that wait for someone else's, each with its last event. They are the next `others`.
    """
    waiting = {(it.session, it.seq): it for it in connection.archive.waiting() if it.waits_for_own_keys}
    others = others & waiting.keys()
    for mark in waiting.keys() - others:
        had = connection.archive.state(mark[0]).setup.fingerprint
        if had and (had.holder.startswith(SERVER) or not servers_only) and own_among(had, [connection.env]):
            connection.restore_keys(mark[0], [waiting[mark]])
        else:
            others.add(mark)
    return others
