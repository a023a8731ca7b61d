"""`VerbServer` executes verbs for remote callers, within the permissions of their API tokens."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from eventstore.records import Envelope
from orchestrator.model.engine import Engine, EngineStatus
from orchestrator.model.errors import Remedy, SegueError
from orchestrator.model.fingerprint import HOLDER, SERVER
from orchestrator.model.record import signed
from orchestrator.model.team import Team
from orchestrator.queries.archive import no_session
from orchestrator.queries.concealment import Concealer
from orchestrator.queries.owned_archive import OwnedArchive
from orchestrator.system.presence import hold_server_lock
from orchestrator.tokens.register import Token
from orchestrator.transport.local import Local, store_errors
from orchestrator.transport.protocol import Verb
from orchestrator.verbs.permission import Caller, authorize
from orchestrator.verbs.run.resuming import restore_own_keys
from orchestrator.verbs.verb import Notice, Observer, Request, Update

R = TypeVar("R")
_SCAN_SECONDS = 5


class VerbServer:
    def __init__(
        self,
        local: Local,
        served: Mapping[str, Team],
        *,
        admin_approves: bool = False,
        run_approves: bool = False,
        address: str = "",
    ) -> None:
        """`Caller` explains `admin_approves` and `run_approves`.

        The next server at this `address` takes over its sessions, with whatever keys it has.
        """
        self.connection = replace(local.connection, env={**local.connection.env, HOLDER: SERVER + address})
        self._served, self._approves = served, (admin_approves, run_approves)
        self._concealer = Concealer(served.values(), local.env)
        self._engine: int | None = None
        """The process id of the engine that has this server's environment."""
        self._next_scan = 0.0
        self._not_ours: set[tuple[str, int]] = set()
        """The sessions that wait for someone else's keys, each with its last event."""
        hold_server_lock(self.connection.home / "scratch")
        self.read = local.call
        """Executes a verb for the server itself, with no permission check."""

    def call(self, token: Token, verb: Verb[R], observer: Observer | None = None) -> R:
        """Raises unless the token's scope allows the verb, with the fields that it was given."""
        assert isinstance(verb, Request)
        whole = self.connection
        owned = OwnedArchive(whole.archive, token.id, self._concealer) if token.scope == "run" else None
        link = cast(Engine, _SigningEngine(whole.link, token.id, owned))
        caller = Caller(token, owned or whole.archive, self._served, *self._approves)
        connection = replace(whole, archive=caller.archive, link=link, caller=caller)

        def execute(observer: Observer | None) -> R:
            with store_errors():
                admitted = cast(Verb[R], authorize(verb, verb.access, caller))
                return admitted.handle(connection.serving(admitted, observer))

        return self._concealed(execute, observer) if owned else execute(observer)

    def execute(self, verb: Verb[R]) -> R:
        """Executes a verb that checks its sender by itself, with this server's keys."""
        with store_errors():
            return verb.handle(self.connection.serving(verb, None))

    def _concealed(self, execute: Callable[[Observer | None], R], observer: Observer | None) -> R:
        """Keeps the agents' definitions out of a verb's reply, its updates and its error."""
        concealer = self._concealer

        def observe(update: Update) -> None:
            assert observer
            if isinstance(update, Notice):
                update = update.model_copy(update={"text": concealer.text(update.text)})
            observer(concealer.value(update))

        try:
            return concealer.value(execute(observer and observe))
        except SegueError as error:
            if not (isinstance(error.remedy, Remedy) and error.remedy.action in ("answer", "approve")):
                error.args = (reason := concealer.text(error.reason),)
                error.reason = reason
            raise

    def tend(self) -> EngineStatus:
        """Restarts an engine that died with work pending, since no client may be waiting to do that."""
        link = self.connection.link
        with store_errors():
            reader, status = self.connection.archive.open(), link.status()
            if (
                not status.running
                and not link.stopped()
                and reader
                and (due := reader.due() or [*reader.alarms(limit=1)])
            ):
                link.resume(due[0], self.connection.env)
                status = link.status()
            if status.running:
                self._restore_keys(status.pid)
        return status

    def _restore_keys(self, engine: int | None) -> None:
        """Hands the server's environment to an engine that lacks it, and resumes what waits for that."""
        connection = self.connection
        if engine != self._engine:
            connection.link.resume("", connection.env)
            self._engine, self._next_scan = engine, 0
        if time.monotonic() < self._next_scan:
            return
        self._not_ours = restore_own_keys(connection, self._not_ours, servers_only=True)
        self._next_scan = time.monotonic() + _SCAN_SECONDS


@dataclass(frozen=True)
class _SigningEngine:
    """Wraps the engine, and adds the token's id to every command that is sent to it."""

    link: Engine
    token: str
    owned: OwnedArchive | None

    def send(self, envelopes: Sequence[Envelope], **more: Any) -> None:
        # A second line of defence: a verb finds its session through `owned` in the first place.
        for stream in {each.stream for each in envelopes}:
            if self.owned and self.owned.hides(stream):
                raise no_session(stream)
        self.link.send([each._replace(body=signed(each.body, self.token)) for each in envelopes], **more)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.link, name)
