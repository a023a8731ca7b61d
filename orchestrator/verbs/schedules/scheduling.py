"""These verbs add, fire, pause, resume and remove a schedule."""

from typing import Any

from orchestrator.batch.state import Batch
from orchestrator.config.fingerprints import own_among
from orchestrator.model.errors import BadInput
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.model.firing import PREFIX
from orchestrator.model.listing import is_session
from orchestrator.model.team import Budget
from orchestrator.schedule import events as e
from orchestrator.session.events import Setup
from orchestrator.system.home import webhook_secret
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.keys import for_agent, for_session
from orchestrator.verbs.run import caps
from orchestrator.verbs.run.approver import refuse_tools
from orchestrator.verbs.run.attachments import message_with
from orchestrator.verbs.run.batch_tasks import resolve_tasks, show_checks
from orchestrator.verbs.run.batches import RunBatch
from orchestrator.verbs.run.inputs import storable_text
from orchestrator.verbs.run.sessions import ChangeAndSend, Start
from orchestrator.verbs.schedules import webhooks
from orchestrator.verbs.schedules.schedule_status import (
    FiringStatus,
    ScheduleStatus,
    find,
    history,
    status_of,
)
from orchestrator.verbs.schedules.timings import stream_of, timing_of
from orchestrator.verbs.verb import Notice, Write


class _ScheduleWrite(Write):
    name: str

    def status(self, connection: Connection) -> ScheduleStatus:
        return status_of(connection.archive, *find(connection.archive, self.name)[:2])


def _require_person(connection: Connection) -> None:
    refuse_tools(connection, "start or change the user's schedules", "do that")


class AddSchedule(_ScheduleWrite):
    """Stores the agent, the prompt and the options as they are now."""

    work: Start | None = None
    batch: RunBatch | None = None
    message: ChangeAndSend | None = None
    """Each firing does one of these three."""
    cron: str | None = None
    every: float | None = None
    tz: str | None = None
    webhook: bool = False
    secret_env: str | None = None
    overlap: e.Overlap | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    replace: bool = False

    def handle(self, connection: Connection) -> ScheduleStatus:
        _require_person(connection)
        stream, timing = stream_of(self.name), timing_of(self.cron, self.every, self.tz)
        self._check(name := stream.removeprefix(PREFIX))
        fields, setup, blobs = self._target(connection, name)
        overlap = self.overlap or ("queue" if self.webhook else "skip")
        definition = e.Definition(
            timing=timing,
            cap=self._cap(setup),
            overlap=overlap,
            webhook=self.webhook,
            secret_variable=self.secret_env or "",
            **fields,
        )
        order = connection.named(
            envelope(e.COMMANDS, stream, e.Add(definition=definition, replace=self.replace))
        )
        if blobs:
            connection.post([order], connection.env, blobs=blobs)
        connection.apply_named([order], connection.env)
        _offer_keys(connection, definition)
        secret = webhooks.make_secret(connection.home, name) if self.webhook and not self.secret_env else None
        return self.status(connection).model_copy(update={"secret": secret})

    def _check(self, name: str) -> None:
        if not (self.cron is not None or self.every is not None or self.webhook):
            raise BadInput("A schedule needs a cron expression, an interval or a webhook.")
        if is_session(name.partition("-")[0]):
            raise BadInput("A name that begins like a session's id is kept for that session's agent.")
        if sum(it is not None for it in (self.work, self.batch, self.message)) != 1:
            raise BadInput("A schedule starts a session, starts a batch or writes to a session.")
        if self.batch and self.webhook:
            raise BadInput("A webhook's request can go to a session, but not to a batch.")
        if self.secret_env is not None and not (self.webhook and self.secret_env.isidentifier()):
            raise BadInput("A webhook's secret is given as the name of a variable, and only with a webhook.")

    def _target(self, connection: Connection, name: str) -> tuple[dict[str, Any], Setup, dict[str, bytes]]:
        """Returns the definition's fields, the settings that a firing runs with, and its images."""
        if self.batch:
            setup = self.batch.setup(connection, Batch("")).model_copy(update={"title": name})
            lines = resolve_tasks(self.batch.tasks, self.batch.file, setup, Batch(""), connection.env)
            show_checks(connection, Batch(""), lines)
            tasks = {"tasks": tuple(it.task for it in lines), "concurrency": self.batch.concurrency}
            return tasks | {"setup": setup, "fingerprint": setup.fingerprint}, setup, {}
        if self.work:
            work = self.work.model_copy(
                update={"title": self.work.title or name, "prompt": self.work.prompt or ""}
            )
            setup, message, blobs = work.prepared(connection, "")
            return {"setup": setup, "message": message, "fingerprint": setup.fingerprint}, setup, blobs
        assert self.message
        send, session = self.message, connection.archive.resolve(self.message.session)
        if not (setup := connection.archive.state(session).setup).team:
            raise BadInput(f"Session {session} has no agent yet, or has not begun.")
        if send.team and send.team.definition != setup.team.definition:
            keeps = f"The session keeps its own agent. `segue send {session} --agent-file FILE` changes that."
            connection.tell(Notice(text=keeps))
        message, blobs = message_with(
            send.text, send.attachments, lambda it: storable_text(connection, session, it)
        )
        keys = for_session(connection.env, connection.archive, session)
        return {"session": session, "message": message, "yolo": send.yolo, "fingerprint": keys}, setup, blobs

    def _cap(self, setup: Setup) -> Budget:
        assert setup.team
        caps.require_amount(self.max_cost, "max_cost")
        caps.require_amount(self.max_tokens, "max_tokens")
        try:
            caps.require_prices(setup.team, setup.agent, capped=True)
        except BadInput:
            if self.max_cost:
                raise
            return Budget(max_tokens=self.max_tokens or e.MAX_TOKENS)
        return Budget(max_cost=self.max_cost or e.MAX_COST, max_tokens=self.max_tokens)


def _offer_keys(connection: Connection, definition: e.Definition) -> None:
    """A session finds keys through the stream that started it, which here is not the schedule."""
    if definition.session:
        connection.link.resume(definition.session, connection.env)


class RunSchedule(_ScheduleWrite):
    """Fires it now, even if it is paused. Its rule for overlaps holds."""

    def handle(self, connection: Connection) -> FiringStatus:
        _require_person(connection)
        stream, _, definition = find(connection.archive, self.name)
        _offer_keys(connection, definition)
        made = connection.apply([envelope(e.COMMANDS, stream, e.Fire())], fallback_env=connection.env)
        found = history(connection.archive, stream, definition.timing.zone, None, made["after"])
        return next(
            it
            for it in found
            if it.source == "hand" and (it.outcome != "skipped" or definition.overlap != "queue")
        )


class PauseSchedule(_ScheduleWrite):
    """A firing that runs goes on."""

    def handle(self, connection: Connection) -> ScheduleStatus:
        connection.apply([envelope(e.COMMANDS, find(connection.archive, self.name)[0], e.Paused())])
        return self.status(connection)


class ResumeSchedule(_ScheduleWrite):
    """It also brings the keys back to an engine that has lost them. No time of the pause is made up."""

    use_my_keys: bool = False

    def handle(self, connection: Connection) -> ScheduleStatus:
        _require_person(connection)
        stream, _, definition = find(connection.archive, self.name)
        keys = _keys_for(connection, definition) if self.use_my_keys else None
        if own_among(keys or definition.fingerprint, [connection.env]) is None:
            other = "It was added with other keys than these. --use-my-keys makes it fire with yours."
            connection.tell(Notice(text=other))
        connection.apply([envelope(e.COMMANDS, stream, e.Resumed(fingerprint=keys))], connection.env)
        _offer_keys(connection, definition)
        return self.status(connection)


def _keys_for(connection: Connection, definition: e.Definition) -> Fingerprint | None:
    if (setup := definition.setup) and setup.team:
        return for_agent(connection.env, setup.team, setup.agent)
    return for_session(connection.env, connection.archive, definition.session)


class RemoveSchedule(_ScheduleWrite):
    """Its sessions stay, and one that runs goes on."""

    def handle(self, connection: Connection) -> None:
        stream = stream_of(self.name) if connection.repeated else find(connection.archive, self.name)[0]
        if waiting := connection.archive.reader.count_commands(stream, "fire"):
            dropped = f"Webhook requests that were waiting, and now will not run: {waiting:,}."
            connection.tell(Notice(text=f"{dropped} Their sender can deliver them again to a new schedule."))
        connection.apply([envelope(e.COMMANDS, stream, e.Removed())])
        if not connection.repeated:
            webhook_secret(connection.home, stream.removeprefix(PREFIX)).unlink(missing_ok=True)
