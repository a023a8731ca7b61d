"""Decides when a caller's keys go to a session, and makes the commands that carry their fingerprint.

A message gives the sender's keys. Watching, approving and waiting give them only to a session that has no key
that works. Otherwise they only bring back keys that the session already had.
"""

from collections.abc import Iterable, Iterator

from orchestrator.config.fingerprints import Env, own_among, take, variables_of
from orchestrator.model.fingerprint import HOLDER, SERVER, Fingerprint
from orchestrator.model.listing import Info
from orchestrator.model.team import Team
from orchestrator.queries.archive import Archive
from orchestrator.session.commands import COMMANDS, Resume, Start
from orchestrator.session.events import Setup


def for_agent(env: Env, team: Team, agent: str) -> Fingerprint:
    return take(env, variables_of(team), team.agents[agent].choices[0].model.token_key)


def for_session(env: Env, archive: Archive, session: str) -> Fingerprint | None:
    """Returns the fingerprint of this environment for a session, or None if that has no agent."""
    info = archive.info(session)
    if info.key_variables is not None:
        return take(env, info.key_variables, info.key)
    setup = _setup(archive, session)
    return for_agent(env, setup.team, setup.agent) if setup.team else None


def _setup(archive: Archive, session: str) -> Setup:
    with archive.reader.snapshot():
        if (state := archive.state(session)).seq:
            return state.setup
        queued = (COMMANDS.decode(it.type, it.version, it.body) for _, it in archive.reader.inbox(session))
        return next((each.setup for each in queued if isinstance(each, Start)), state.setup)


def key_does_not_work(info: Info) -> bool:
    """Whether the session has stopped because its key is missing, was refused or has no credit."""
    return info.need in ("key", "credit") and not info.waits_for_own_keys


def resumptions(env: Env, archive: Archive, stopped: Iterable[Info]) -> Iterator[tuple[str, Resume]]:
    """Yields a command for each session that waits for its own keys, and may have this environment's."""
    for info in stopped:
        if not (info.waits_for_own_keys and not info.due and not info.parked):
            continue
        had = archive.state(info.session).setup.fingerprint
        if had is None or own_among(had, [env]) is not None:
            yield info.session, Resume()
            continue
        # Servers of one store share its tokens, so a server's sessions follow whichever one is asked.
        served = had.holder.startswith(SERVER) and env.get(HOLDER, "").startswith(SERVER)
        if served or (had.keyless and env.get(info.key or "")):
            yield info.session, Resume(fingerprint=for_session(env, archive, info.session))
