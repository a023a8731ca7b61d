"""A verb's handler uses a `Connection` to read the log, send commands to the engine and wait for them."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from eventstore.records import Envelope
from orchestrator.model.binding import ServingProgram
from orchestrator.model.engine import Delta, Engine, Watch
from orchestrator.model.errors import EngineStopped, Remedy, SegueError, Stopped, rejection
from orchestrator.model.listing import SESSION_ID_LENGTH, Info
from orchestrator.model.record import Catalogue, Record
from orchestrator.queries.archive import Archive
from orchestrator.verbs.blockers import blockers, explain
from orchestrator.verbs.idempotency import IdempotencyKey
from orchestrator.verbs.permission import Caller
from orchestrator.verbs.verb import Notice, Observer, Tick, Update, Write

R = TypeVar("R", bound=Record)
T = TypeVar("T")
Env = Mapping[str, str]
POLL = 0.25
CHECK_ENGINE = 1.0


def new_session_id() -> str:
    return secrets.token_hex(SESSION_ID_LENGTH // 2)


def envelope(catalogue: Catalogue[R], stream: str, command: R) -> Envelope:
    return catalogue.envelope(secrets.token_hex(12), stream, command)


@dataclass(frozen=True)
class Connection:
    """Everything that a verb's handler needs, for the length of one call."""

    home: Path
    env: Env = field(repr=False)
    """The environment of the process that executes verbs: the caller's or a server's. No request has one."""
    archive: Archive
    link: Engine
    observer: Observer | None = None
    once: IdempotencyKey | None = None
    caller: Caller | None = None
    """Set if the call came through a server."""
    program: ServingProgram | None = None

    @property
    def token(self) -> str | None:
        """The id of the caller's API token."""
        return self.caller.token.id if self.caller else None

    def serving(self, verb: object, observer: Observer | None) -> Self:
        once = None
        if isinstance(verb, Write) and verb.id is not None:
            once = IdempotencyKey(self.archive, verb.id, verb, self.token)
        return replace(self, archive=self.archive.for_token(self.token), observer=observer, once=once)

    @property
    def repeated(self) -> bool:
        """Whether this write was sent before, under the same id."""
        return bool(self.once and self.once.repeated)

    def tell(self, update: Update) -> None:
        if self.observer:
            self.observer(update)

    def new_session(self) -> str:
        return self.once.session() if self.once else new_session_id()

    def env_for(self, session: str) -> Env | None:
        """Returns this environment, or None if it lacks the API key that the session's model needs."""
        key = self.archive.info(session).key
        return self.env if key is None or self.env.get(key) else None

    def restore_keys(self, stream: str, stopped: Sequence[Info]) -> bool:
        """Resumes those of the sessions under `stream` that wait for keys that this caller has."""
        may_run = self.caller is None or self.caller.token.scope != "read"
        if not (may_run and any(info.waits_for_own_keys for info in stopped)) or self.link.stopped():
            return False
        from orchestrator.session.commands import COMMANDS
        from orchestrator.verbs.keys import resumptions

        if orders := [envelope(COMMANDS, *each) for each in resumptions(self.env, self.archive, stopped)]:
            self.link.resume(stream, self.env)  # Its other sub-agents and tasks will need them too.
            self.link.send(orders, env=self.env)
        return bool(orders)

    def named(self, sent: Envelope, subject: str = "") -> Envelope:
        """Returns the command under an id that is derived from the write's, if the write has one."""
        return sent._replace(id=self.once.name(sent.type + subject)[:24]) if self.once else sent

    def was_posted(self, sent: Envelope) -> bool:
        reader = self.archive.reader
        with reader.snapshot():
            return bool(reader.outcome(sent.id)) or any(
                it.id == sent.id for _, it in reader.inbox(sent.stream)
            )

    def post(
        self,
        named: Sequence[Envelope],
        env: Env | None = None,
        fallback_env: Env | None = None,
        blobs: Mapping[str, bytes] = {},
    ) -> None:
        """Returns once the commands are on disk."""
        blobs = {**blobs, **self.once.blobs} if self.once else blobs
        self.link.send(named, blobs=blobs, env=env, fallback_env=fallback_env)

    def outcome(self, sent: Envelope) -> dict[str, Any] | None:
        """Returns the command's outcome, or None while it is queued. Raises BadInput if it was rejected.

        The outcome's `after` and `seq` bound the events that the command made.
        """
        return self.outcome_of(sent.id)

    def outcome_of(self, command: str) -> dict[str, Any] | None:
        outcome = self.archive.reader.outcome(command)
        if outcome and (error := rejection(outcome)):
            raise error
        return outcome

    def apply(
        self, envelopes: Sequence[Envelope], env: Env | None = None, fallback_env: Env | None = None
    ) -> dict[str, Any]:
        """Sends commands to one stream, and returns the last one's outcome once it is applied."""
        return self.apply_named([self.named(each) for each in envelopes], env, fallback_env)

    def apply_named(
        self, named: Sequence[Envelope], env: Env | None = None, fallback_env: Env | None = None
    ) -> dict[str, Any]:
        stream = named[-1].stream

        def applied() -> dict[str, Any] | None:
            with self.archive.reader.snapshot():
                outcomes = [self.outcome(each) for each in named]
                if outcomes[-1] is None:
                    self.require_progress(stream)
            return outcomes[-1]

        if self.repeated and self.outcome(named[-1]) and (earlier := applied()):
            return earlier
        with self.link.watch([stream]) as watch:
            self.post(named, env, fallback_env)
            return self.until(watch, stream, applied)

    def require_progress(self, stream: str) -> None:
        """Raises if a queued command cannot reach a safe point without the user."""
        head = self.archive.reader.head(stream)
        if head and head.parked:
            raise SegueError(head.parked)
        stopped = blockers(self.archive, stream) if self.archive.reader.listing_row(stream) else []
        if stopped and not self.restore_keys(stream, stopped):
            reason, remedy = explain(stopped[0])
            raise Stopped(f"The command is queued until this is resolved: {reason}", remedy or "")

    def until(
        self,
        watch: Watch,
        stream: str,
        look: Callable[[], T | None],
        on_delta: Callable[[Delta], None] | None = None,
        remedy: Remedy | None = None,
    ) -> T:
        """Calls `look` after each change until it returns a value. Restarts the engine if that dies."""
        checked, problem = time.monotonic() - CHECK_ENGINE, None
        while (found := look()) is None:
            if watch.problem != problem and (problem := watch.problem):
                self.tell(Notice(text=problem))
            if time.monotonic() - checked >= CHECK_ENGINE:
                self.tell(Tick())
                if not self.link.running():
                    self.restart(stream, remedy)
                checked = time.monotonic()
            for delta in watch.poll(POLL):
                if on_delta:
                    # Report earlier events first, such as the request that the delta belongs to.
                    if (found := look()) is not None:
                        return found
                    on_delta(delta)
        return found

    def restart(self, stream: str, remedy: Remedy | None = None) -> None:
        """Resumes a stream whose engine is gone. Raises if the user stopped the engine."""
        if self.link.stopped():
            raise EngineStopped("The engine was stopped.", remedy or Remedy("wait", stream))
        self.link.resume(stream, self.env)
