"""These functions tell a repeated run which definition of its agent began the session."""

from orchestrator.batch.definition import differences
from orchestrator.queries.archive import Archive
from orchestrator.session.commands import COMMANDS, Start
from orchestrator.session.events import SessionStarted, Setup
from orchestrator.session.fold import decode
from orchestrator.verbs.verb import Notice


class MadeBy(Notice):
    definition: str


def first_setup(archive: Archive, session: str) -> Setup | None:
    with archive.reader.snapshot():
        stored = [decode(it) for it in archive.unconcealed.events(session, upto=1)]
        inbox = [] if stored else archive.reader.inbox(session)
    queued = (COMMANDS.decode(it.type, it.version, it.body) for _, it in inbox if it.type == "start")
    return next((it.setup for it in (*stored, *queued) if isinstance(it, SessionStarted | Start)), None)


def other_definition(archive: Archive, session: str, now: Setup) -> str:
    """Describes the definition that began the session, or returns "" if it is the same as in `now`."""
    first = first_setup(archive, session)
    if not (first and first.team and (parts := differences(first, now))):
        return ""
    version = first.team.agents[first.agent].version
    which = f"version {version}" if version else "an earlier definition"
    return f"{which} of {first.agent}, which differs from this one in its {', '.join(parts)}"
