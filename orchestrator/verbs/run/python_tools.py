"""These verbs let a user's Python program watch for calls to its tools, claim them and return results."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, Self

from pydantic import Field

from eventstore.location import Server
from eventstore.reader import Reader
from orchestrator.batch.events import PREFIX
from orchestrator.config.keys import Keys
from orchestrator.model.binding import Binding, address_of, offers_for
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import Info
from orchestrator.queries.archive import Archive
from orchestrator.session import commands as c
from orchestrator.session.python_tools import listed
from orchestrator.system.presence import LEASE_SECONDS, present
from orchestrator.verbs.blockers import family
from orchestrator.verbs.connection import POLL, Connection
from orchestrator.verbs.run.batch_status import load
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.run.inputs import MAX_TEXT
from orchestrator.verbs.verb import Data, Request, SessionRequest, Tick, Update

_RENEW_SECONDS = LEASE_SECONDS / 4
_RECHECK_SECONDS = 1.0


class ProgramCall(Data):
    """A `CallForProgram`, with what the listing says of its session."""

    session: str
    agent: str
    version: str
    code: str
    labels: dict[str, str]
    called: int
    key: str
    root: str
    tool: str
    arguments: str
    program: str
    reserved: str
    home: str
    binding: str
    caller: dict[str, str]
    token: str = ""
    deps: bool
    definition: str
    identity: str
    approved: bool
    edited: bool

    @classmethod
    def of(cls, archive: Archive, info: Info) -> list[Self]:
        calls = info.program_calls
        if calls and "approved" not in calls[0]:  # An earlier release listed them.
            calls = listed(archive.state(info.session))
        about = {name: getattr(info, name) for name in ("session", "agent", "version", "code", "labels")}
        return [cls(**about, **call) for call in calls if call["program"] or not info.parked]


class ProgramCalls(Update):
    """By session, the calls that this program has, and those that it may claim."""

    calls: dict[str, list[ProgramCall]]
    complete: bool
    """No other session has any. Otherwise nothing is said of the others."""


class _Announcements:
    """Finds the sessions that have announced a call since the last look, without reading any others."""

    def __init__(self, reader: Reader, addresses: list[str]) -> None:
        self._reader, self._prefixes = reader, [f"{address}/" for address in addresses]
        self._settled = self._end = reader.position()
        self._seen: set[int] = set()
        self._checked = time.monotonic()

    def news(self) -> set[str]:
        start = self._end
        # With several engines, an event can become visible after one with a higher position.
        if self._settled < self._end and time.monotonic() - self._checked > _RECHECK_SECONDS:
            start, self._settled = self._settled, max(self._settled, self._reader.position())
            self._checked = time.monotonic()
        self._end, found = self._reader.announced(self._prefixes, start)
        sessions = {session for position, session in found.items() if position not in self._seen}
        self._seen.update(found)
        if start < self._settled:
            self._seen = {position for position in self._seen if position > self._settled}
        return sessions


class WatchCalls(Request):
    """Streams calls until the observer ends it, and meanwhile renews the leases on the program's calls."""

    program: str = Field(pattern="^[0-9a-z-]{1,64}$")
    """The program's id, which it keeps when it reconnects."""
    agents: list[str] = []
    """The names of the agents whose calls it may take over."""

    def handle(self, connection: Connection) -> None:
        archive, addresses = connection.archive, [address_of(self.program), *map(offers_for, self.agents)]
        with connection.link.watch(addresses) as watch:
            while (reader := archive.open()) is None:
                connection.tell(Tick())
                watch.poll(POLL)
            announcements, renewed = _Announcements(reader, addresses), -_RENEW_SECONDS
            found = {it.session: self._calls(archive, it) for it in archive.waiting() if it.program_calls}
            connection.tell(ProgramCalls(calls=found, complete=True))
            held = {session for session, calls in found.items() if any(call.program for call in calls)}
            revision: object = None
            while True:
                renewing = recheck = False
                if held and time.monotonic() - renewed > _RENEW_SECONDS:
                    renewed, renewing = time.monotonic(), self._needs_leases(connection)
                    recheck, revision = (now := reader.revision()) != revision, now
                sessions = announcements.news().union(held if renewing or recheck else ())
                found = {it: self._calls_in(archive, it) for it in sessions}
                for session, calls in found.items():
                    (held.add if any(call.program for call in calls) else held.discard)(session)
                connection.tell(ProgramCalls(calls=found, complete=False) if found else Tick())
                if renewing:
                    self._renew(
                        connection, [call for calls in found.values() for call in calls if call.program]
                    )
                watch.poll(POLL)

    def _calls_in(self, archive: Archive, session: str) -> list[ProgramCall]:
        try:
            return self._calls(archive, archive.info(session))
        except BadInput:  # It was purged.
            return []

    def _calls(self, archive: Archive, info: Info) -> list[ProgramCall]:
        """A call that is offered to all is only for a program that serves its agent, or began its turn."""
        serves = info.agent in self.agents
        return [
            call
            for call in ProgramCall.of(archive, info)
            if (call.program or call.reserved or (self.program if serves else call.home)) == self.program
        ]

    def _needs_leases(self, connection: Connection) -> bool:
        """Where every session runs on the program's machine, its file lock shows that it is there."""
        local = present(connection.home / "scratch", self.program)
        if not local or isinstance(connection.archive.location, Server):
            return True
        with suppress(SegueError):
            return len(connection.link.status().nodes) > 1
        return True

    def _renew(self, connection: Connection, calls: list[ProgramCall]) -> None:
        with suppress(SegueError):
            # A session that waits for a person checks no lease, and each renewal would wake it.
            calls = [it for it in calls if not connection.archive.info(it.session).approvals]
            renewals = [command(it.session, c.Take(called=it.called, program=self.program)) for it in calls]
            if renewals and connection.link.running():
                connection.post(renewals)


class FindCall(SessionRequest):
    """Returns the first call that the session is waiting for a program to run."""

    def handle(self, connection: Connection) -> ProgramCall | None:
        archive = connection.archive
        return next(iter(ProgramCall.of(archive, archive.info(archive.resolve(self.session)))), None)


class FindUnused(Request):
    """Returns those of a program's bindings that no turn has or can get any more."""

    bindings: dict[str, str]
    """Each one's id, with the session or batch that it was made for."""

    def handle(self, connection: Connection) -> list[str]:
        archive = connection.archive
        with archive.reader.snapshot():
            return [id for id, owner in self.bindings.items() if not any(_uses(archive, id, owner))]


class Leave(Request):
    """Says that a remote program is closing, so that its turns do not wait out its lease."""

    program: str
    bindings: dict[str, str]
    """As in `FindUnused`."""

    def handle(self, connection: Connection) -> None:
        archive, orders = connection.archive, []
        for id, owner in self.bindings.items():
            with suppress(BadInput):  # It was purged.
                for session in load(archive, owner).running if owner.startswith(PREFIX) else [owner]:
                    if (info := archive.info(session)).binding == id:
                        left = Binding(turn=info.turn or "", program=self.program)
                        orders.append(command(session, c.Rebind(binding=left)))
        if orders and connection.link.running():
            connection.post(orders)


def _uses(archive: Archive, binding: str, owner: str) -> Iterator[bool]:
    sessions = [owner]
    if owner.startswith(PREFIX):
        batch = load(archive, owner)
        own = batch.settings and batch.settings.binding and batch.settings.binding.id == binding
        yield bool(own and (batch.queue or batch.running))
        sessions = list(batch.by_session)
    for session in sessions:
        with suppress(BadInput):  # It was purged.
            for info in family(archive, session):
                yield info.binding == binding
                for each in (info.session, *info.unreported):
                    yield any(binding.encode() in it.body for _, it in archive.reader.inbox(each))


class TakeCall(SessionRequest):
    """Claims a call. `WatchCalls` reports whether the claim succeeded. `session` is a full id."""

    called: int
    program: str

    def handle(self, connection: Connection) -> None:
        order = command(self.session, c.Take(called=self.called, program=self.program))
        connection.post([order], fallback_env=connection.env_for(self.session))


class DelayCall(SessionRequest):
    """Says that a call has not begun. With `over`, it returns once the call may, or else raises BadInput."""

    called: int
    over: bool = False

    def handle(self, connection: Connection) -> None:
        order = command(self.session, c.Delay(called=self.called, over=self.over))
        send = connection.apply if self.over else connection.post
        send([order], fallback_env=connection.env_for(self.session))


class ReturnCall(SessionRequest):
    """Sends a call's result, and returns once it is on disk. A repeat is harmless. `session` is a full id."""

    called: int
    text: str = Field(default="", max_length=MAX_TEXT)
    error: bool = False
    images: tuple[tuple[str, bytes], ...] = ()
    unfinished: Literal["declined", "lost", "ask"] | None = None
    running: bool = False

    def handle(self, connection: Connection) -> None:
        info = connection.archive.info(self.session)
        keys = Keys(None, connection.env, info.key, [info.cwd], written=False)
        text = keys.scrub_error(self.text) if self.error else keys.scrub(self.text)
        answer = c.Return.model_validate(self.model_dump(exclude={"session"}) | {"text": text})
        connection.post([command(self.session, answer)], fallback_env=connection.env_for(self.session))
