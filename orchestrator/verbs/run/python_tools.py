"""These verbs let a user's Python program watch for calls to its tools, claim them and return results."""

import time
from contextlib import nullcontext, suppress
from typing import Literal, Self

from pydantic import Field

from orchestrator.config.keys import Keys
from orchestrator.model.engine import ATTENTION
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import Info
from orchestrator.queries.archive import Archive
from orchestrator.session import commands as c
from orchestrator.system.presence import LEASE_SECONDS, presence
from orchestrator.verbs.connection import POLL, Connection
from orchestrator.verbs.run.sessions import MAX_TEXT, command
from orchestrator.verbs.verb import Data, Request, SessionRequest, Tick, Update

_RENEW_SECONDS = LEASE_SECONDS / 4


class ProgramCall(Data):
    session: str
    agent: str
    batch: str | None
    """The batch that the session, or the top of its tree, is a task of."""
    called: int
    key: str
    root: str
    tool: str
    arguments: str
    program: str

    @classmethod
    def of(cls, archive: Archive, info: Info) -> list[Self]:
        with suppress(BadInput):  # The root session is being purged.
            if (calls := info.program_calls) and not info.parked:
                batch = (archive.info(calls[0]["root"]) if info.parent else info).batch
                return [cls(session=info.session, agent=info.agent, batch=batch, **call) for call in calls]
        return []


class ProgramCalls(Update):
    """Every call that is unclaimed, and every call that this program has claimed."""

    program: str
    calls: list[ProgramCall]


class WatchCalls(Request):
    """Streams calls until the observer ends it, and meanwhile renews the leases on the program's calls."""

    program: str | None = Field(default=None, pattern="^[0-9a-z]{1,64}$")
    """A remote program's id, which it keeps when it reconnects."""

    def handle(self, connection: Connection) -> None:
        archive, link, told, renewed = connection.archive, connection.link, None, time.monotonic()
        here = nullcontext(self.program) if self.program else presence(connection.home / "scratch")
        with here as program, link.watch([ATTENTION]) as watch:
            while True:
                found = (call for info in archive.waiting() for call in ProgramCall.of(archive, info))
                calls = [call for call in found if call.program in ("", program)]
                connection.tell(Tick() if calls == told else ProgramCalls(program=program, calls=calls))
                told = calls
                if time.monotonic() - renewed > _RENEW_SECONDS:
                    renewed, held = time.monotonic(), [call for call in calls if call.program]
                    renewals = [
                        command(each.session, c.Take(called=each.called, program=program)) for each in held
                    ]
                    with suppress(SegueError):
                        if renewals and link.running():
                            connection.post(renewals)
                watch.poll(POLL)


class FindCall(SessionRequest):
    """Returns the first call that the session is waiting for a program to run."""

    def handle(self, connection: Connection) -> ProgramCall | None:
        archive = connection.archive
        return next(iter(ProgramCall.of(archive, archive.info(archive.resolve(self.session)))), None)


class TakeCall(SessionRequest):
    """Claims a call. `WatchCalls` reports whether the claim succeeded. `session` is a full id."""

    called: int
    program: str

    def handle(self, connection: Connection) -> None:
        order = command(self.session, c.Take(called=self.called, program=self.program))
        connection.post([order], fallback_env=connection.env_for(self.session))


class ReturnCall(SessionRequest):
    """Sends a call's result, and returns once it is on disk. A repeat is harmless. `session` is a full id."""

    called: int
    text: str = Field(default="", max_length=MAX_TEXT)
    error: bool = False
    images: tuple[tuple[str, bytes], ...] = ()
    unfinished: Literal["declined", "lost"] | None = None

    def handle(self, connection: Connection) -> None:
        info = connection.archive.info(self.session)
        keys = Keys(None, connection.env, info.key, [info.cwd], written=False)
        text = keys.scrub_error(self.text) if self.error else keys.scrub(self.text)
        answer = c.Return(
            called=self.called, text=text, error=self.error, images=self.images, unfinished=self.unfinished
        )
        connection.post([command(self.session, answer)], fallback_env=connection.env_for(self.session))
