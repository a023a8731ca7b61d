"""Defines `rerun`, which plays a recording with its own agents and with today's, and compares the two."""

import asyncio
import os
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from orchestrator.agent_file import coder
from orchestrator.config.names import CODER
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.runtime.playback import Decision, Playback
from orchestrator.runtime.recorded import Recording
from orchestrator.session import events as e
from orchestrator.session.fold import decode
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.rerun.descriptions import describe, difference
from orchestrator.verbs.rerun.live_tools import LiveTools, ProgramResult
from orchestrator.verbs.verb import SessionRequest

_GIVING_TEAMS = ("session_started", "session_changed")


@dataclass(frozen=True)
class Replayed:
    same: bool
    requests: int
    """How many the recording has, those of sub-agents and summaries too."""
    first_difference: int | None = None
    """The request's number in `session`."""
    session: str | None = None
    diff: str = ""
    notes: list[str] = field(default_factory=list)
    program_results: list[ProgramResult] = field(default_factory=list)
    agent_file: str = ""


class ReadAgentFile(SessionRequest, access="inspect"):
    """The path of the file that the session's agents came from."""

    def handle(self, connection: Connection) -> str:
        events = connection.archive.reader.scan(connection.archive.resolve(self.session), _GIVING_TEAMS)
        given = (it.setup if isinstance(it, e.SessionStarted) else it for it in map(decode, events))
        paths = [it.team.path for it in given if isinstance(it, e.Setup | e.SessionChanged) and it.team]
        if not (paths and os.path.isfile(paths[-1])):
            remedy = "Name one with --agent-file. For an agent in Python, use `segue.testing.assert_rerun`."
            raise BadInput("The file that its agent came from is not here.", remedy)
        return CODER if paths[-1] == str(coder.FILE) else paths[-1]


class Rerun(SessionRequest, access="local"):
    team: Team
    live_tools: bool = False

    def handle(self, connection: Connection) -> Replayed:
        with tempfile.TemporaryDirectory(prefix="segue-rerun-", ignore_cleanup_errors=True) as scratch:
            return asyncio.run(self._compare(connection, Path(scratch)))

    async def _compare(self, connection: Connection, scratch: Path) -> Replayed:
        """Both playbacks use today's code, date and directory, so none of those is a difference."""
        archive, session = connection.archive, connection.archive.resolve(self.session)
        family = [session, *(it.session for _, it in archive.tree(session))]
        # Folding each session first reports a damaged log.
        recordings = [Recording(archive.reader, archive.state(each).id) for each in family]
        if not (count := sum(len(each.requests) for each in recordings)):
            raise BadInput(f"Session {session} made no request, so there is nothing to play.")
        cwd = found if (found := Path(archive.info(session).cwd)).is_dir() else Path.cwd()
        live = LiveTools(connection, session, cwd, scratch)
        playback = partial(
            Playback, archive.reader, recordings, cwd, scratch / "state/scratch", connection.env
        )
        before = playback(partial(describe, False))
        now = playback(partial(describe, True), self.team, live.run if self.live_tools else None)
        try:
            first = await _first_difference(before, now)
        finally:
            await live.close()
        notes = [*dict.fromkeys(live.notes)]
        if before.copied_requests:
            notes.append(
                f"{before.copied_requests:,} of the requests could not be played, and count as recorded."
            )
        where, request, diff = first[:3] if first else (None, None, "")
        return Replayed(not first, count, request, where, diff, notes, live.program_results, self.team.path)


async def _first_difference(before: Playback, now: Playback) -> Decision | None:
    """Returns where the two playbacks part, with the diff as its text."""
    plays, shared = (before.play(), now.play()), ""
    while any(pair := [await anext(each, None) for each in plays]):
        old, new = (it.text if it else "Nothing more happens." for it in pair)
        if pair[1] and pair[1].fatal:
            return pair[1]
        if old != new:
            return next(filter(None, reversed(pair)))._replace(text=difference(shared + old, shared + new))
        shared = f"{old}\n" if old.endswith(" runs.") else ""
    return None
