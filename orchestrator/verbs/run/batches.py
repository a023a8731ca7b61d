"""These verbs run a batch of tasks, report on it and stop it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from eventstore.codec import pack
from orchestrator.batch import events as e
from orchestrator.batch.decide import REDONE, by_other_definitions, described
from orchestrator.batch.state import Batch
from orchestrator.config import task_file
from orchestrator.config.fingerprints import own_among
from orchestrator.config.keys import Keys
from orchestrator.model.binding import Binding
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.labels import checked
from orchestrator.model.listing import Info
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive
from orchestrator.queries.purged_tasks import reports, withdrawal
from orchestrator.session.commands import Interrupt, Rebind, Resume, SetCap
from orchestrator.session.events import Setup
from orchestrator.verbs.blockers import family
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.keys import for_agent, for_session, key_does_not_work
from orchestrator.verbs.permission import Allowed, Caller, Permit
from orchestrator.verbs.run import caps, inputs, sessions
from orchestrator.verbs.run.batch_status import (
    BatchSummary,
    doubts,
    load,
    running_sessions,
    summarize,
    unpurged,
    wait_for_tasks,
)
from orchestrator.verbs.run.batch_tasks import change_warnings, purged_tasks, resolve_tasks, show_checks
from orchestrator.verbs.run.bindings import for_token
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.verb import Data, Notice, Request, Update, Write

CONCURRENCY = 8
MAX_CONCURRENCY = 10_000
_ID = re.compile(f"{e.PREFIX}[0-9a-f]{{12}}")


class TaskPatch(Update):
    """What a task changed in its worktree."""

    task: str
    patch: bytes


def identify(agent_file: Path, tasks: Path, name: str | None = None) -> str:
    """Returns the batch's id. It depends on the files' paths, not their contents, so they can be edited."""
    if name is not None and not name.strip():
        raise BadInput("The name is blank.", Remedy("check_option", "name"))
    identity = name.strip() if name else [str(agent_file.resolve()), str(tasks.resolve())]
    return e.PREFIX + hashlib.sha256(pack(identity)).hexdigest()[:12]


def require_limits(max_cost: float | None, per_minute: float | None, concurrency: int, share: int) -> None:
    caps.require_amount(max_cost, "max_cost")
    caps.require_amount(per_minute, "requests_per_minute")
    inputs.require_count(concurrency, MAX_CONCURRENCY, "concurrency")
    inputs.require_count(share, MAX_CONCURRENCY, "sessions_per_actor")


def by_id_or_name(given: str) -> str:
    return given if _ID.fullmatch(given) else identify(Path(), Path(), given)


def _own_batch(batch: str, caller: Caller) -> str:
    """Gives each `run` token its own batch ids, so that it can neither see nor change another's."""
    if caller.token.scope != "run":
        return batch
    settings = load(caller.archive, batch).settings if batch.startswith(e.PREFIX) else None
    if settings and settings.setup.owner == caller.token.id:
        return batch
    return e.PREFIX + hashlib.sha256(json.dumps([caller.token.id, batch]).encode()).hexdigest()[:12]


def _only_prompts(lines: Sequence[task_file.TaskLine], caller: Caller) -> Sequence[task_file.TaskLine]:
    given = {name for line in lines for name, value in line.task if value}
    if extra := given - {"id", "prompt", "timeout"}:
        raise caller.forbidden(f"give a task a `{min(extra)}`")
    return lines


OwnBatch = Annotated[str, Permit(check=_own_batch)]


class RunBatch(Write, access="run"):
    """Starts a batch, or updates and resumes it. The engine then runs it, with or without the caller.

    It returns when no task can make progress: each has ended, waits for the user, or is queued behind those.
    """

    batch: OwnBatch
    """The id from `identify`."""
    team: sessions.ServedTeam
    tasks: Annotated[Sequence[task_file.TaskLine], Permit(check=_only_prompts)]
    file: Allowed[Path]
    """The task file's path. Messages name it, and a task's relative `cwd` starts at its directory."""
    name: Allowed[str | None] = None
    labels: Allowed[dict[str, str]] = {}
    """Every task's. A batch is resumed only with the labels that it began with."""
    agent: str | None = None
    cwd: sessions.ServerDirectory = None
    concurrency: Allowed[int] = CONCURRENCY
    sessions_per_actor: int = 1
    max_cost: Allowed[float | None] = None
    requests_per_minute: float | None = None
    timeout: Allowed[float | None] = None
    until: str | None = None
    """The check of each task that has none of its own."""
    tries: int | None = None
    worktree: bool = False
    worktree_files: tuple[str, ...] = ()
    yolo: bool = False
    sandbox: sessions.SandboxOn = None
    retry_failed: Allowed[bool] = False
    keep_done: Allowed[bool] = False
    """Keep the tasks that another definition of the agent began."""
    redo: Allowed[bool] = False
    """Run those tasks again, and those whose sessions were purged."""
    results: Allowed[bool] = False
    """Send the observer a `TaskFinished` for each task that has ended, as soon as it has."""
    patches: bool = False
    """Send the observer a `TaskPatch` for each finished task."""
    detach: Allowed[bool] = False
    binding: Binding | None = None
    traceparent: Allowed[str | None] = Field(default=None, max_length=55)
    """The sender's span, which becomes the parent of the tasks that start from now on."""

    def input(self) -> object:
        """Leaves out the definition and the directory, which a deploy may change before a repeat."""
        given = self.model_copy(update={"team": None, "cwd": None})
        return inputs.choose_agent(self.team, self.agent).name, Write.input(given)

    def released_input(self, archive: Archive, session: str) -> object:
        return super().input()

    def handle(self, connection: Connection) -> BatchSummary:
        archive, ids = connection.archive, [line.task.id for line in self.tasks]
        warnings = self._submit(connection, _load_by_id(archive, self.batch))
        for warning in warnings:
            connection.tell(Notice(text=warning))
        if not self.detach:
            wait_for_tasks(connection, self.batch, ids, self.results)
        batch = load(archive, self.batch)
        for name in ids if self.patches else ():
            ended = batch.jobs[name].ended if name in batch.jobs else None
            if ended and ended.patch and unpurged(archive, [ended.session]):
                connection.tell(TaskPatch(task=name, patch=archive.reader.blob(ended.patch)))
        summary = summarize(archive, batch, ids, warnings)
        for warning in (later := doubts(summary)):
            connection.tell(Notice(text=warning))
        return replace(summary, warnings=[*warnings, *later])

    def setup(self, connection: Connection, batch: Batch) -> Setup:
        """Checks the options, and returns what the tasks' sessions share."""
        chosen = inputs.choose_agent(self.team, self.agent)
        require_limits(self.max_cost, self.requests_per_minute, self.concurrency, self.sessions_per_actor)
        caps.require_prices(self.team, chosen.name, bool(self.max_cost or batch.cap.max_cost))
        return Setup(
            title=one_line(self.name or self.file.stem, 60),
            cwd=inputs.directory(self.cwd),
            team=self.team,
            agent=chosen.name,
            yolo=self.yolo,
            sandbox=inputs.sandbox_setting(self.team, self.sandbox),
            check=self.until and Keys(self.team, connection.env).scrub(self.until),
            tries=inputs.tries_for(self.until, self.tries, any(line.task.check for line in self.tasks)),
            worktree=self.worktree,
            worktree_files=self.worktree_files,
            timeout=self.timeout,
            requests_per_minute=self.requests_per_minute,
            share=self.sessions_per_actor,
            owner=connection.token,
            fingerprint=for_agent(connection.env, self.team, chosen.name),
            labels=checked(self.labels),
        )

    def _submit(self, connection: Connection, batch: Batch) -> list[str]:
        if self.keep_done and self.redo:
            raise BadInput("What is done can be kept or redone, but not both.")
        if batch.settings and batch.settings.variants:
            raise BadInput("An experiment has this name.", "Give another.", code="conflict")
        setup = self.setup(connection, batch)
        if batch.settings and batch.settings.setup.labels != setup.labels:
            advice = "Give the labels that it began with, or another name."
            raise BadInput("This batch has run with other labels.", advice, code="conflict")
        lines = resolve_tasks(self.tasks, self.file, setup, batch, connection.env)
        show_checks(connection, batch, lines)
        binding = for_token(connection, self.binding, self.team)
        binding = binding and binding.model_copy(update={"turn": batch.id, "caller": {}})
        earlier = batch.settings and batch.settings.binding
        if batch.queue and earlier and earlier.deps and binding and not (binding.deps or connection.repeated):
            advice = "Give `deps` again, or another name."
            raise BadInput("This batch's queued tasks were given `deps`.", advice, code="conflict")
        purged = purged_tasks(connection.archive, batch, lines, self.retry_failed)
        order = e.Submit(
            settings=e.Configured(
                setup=setup, concurrency=self.concurrency, binding=binding, traceparent=self.traceparent
            ),
            tasks=tuple(line.task for line in lines),
            max_cost=self.max_cost,
            retry_failed=self.retry_failed,
            earlier="redo" if self.redo else "keep" if self.keep_done else "refuse",
            again=tuple(purged.values()) if self.redo else (),
        )
        foreign = by_other_definitions(batch, order)
        connection.apply([envelope(e.COMMANDS, batch.id, order)], connection.env)
        if batch.seq:
            now = load(connection.archive, batch.id)
            had = batch.settings.setup.fingerprint if batch.settings else None
            resume(connection, batch, now, other_keys=own_among(had, [connection.env]) is None)
            if self.redo:
                _stop_redone(connection, batch, now)
        unchecked = purged.keys() | (foreign if self.redo else ())
        staying = [line for line in lines if line.task.id not in unchecked]
        warnings = change_warnings(batch, lines, staying, self.file, self.retry_failed)
        if purged and not self.redo:
            warnings.append(
                f"The sessions of {len(purged):,} of this batch's tasks were purged, so their results are "
                "gone. To run them again, pass --redo (`redo=True` in Python)."
            )
        if foreign and not self.redo:
            warnings.append(f"Kept from another definition of the agent: {described(foreign)}.")
        return warnings


def _stop_redone(connection: Connection, before: Batch, now: Batch) -> None:
    """Interrupts the sessions that the batch no longer waits for."""
    archive = connection.archive
    dropped = (before.running.keys() | (now.by_session.keys() - before.by_session)) - now.running.keys()
    members = [info for session in unpurged(archive, dropped) for info in family(archive, session)]
    _interrupt(connection, members, REDONE)


def _interrupt(connection: Connection, sessions: Sequence[Info], reason: str) -> None:
    busy = [info for info in sessions if info.status in ("running", "waiting")]
    connection.post([connection.named(command(info.session, Interrupt(reason=reason))) for info in busy])


def _load_by_id(archive: Archive, stream: str) -> Batch:
    if not _ID.fullmatch(stream):
        raise BadInput(f"`{one_line(stream, 40)}` is not the id of a batch.")
    return load(archive, stream)


def resume(connection: Connection, before: Batch, batch: Batch, other_keys: bool) -> None:
    """Running a batch again gives it the caller's keys, as a message does to a session."""
    archive, env = connection.archive, connection.env
    members = running_sessions(archive, batch)
    cap = SetCap(pot=batch.pot, budget=batch.cap) if batch.cap != before.cap else None
    stopped = [info for info in members if info.parked or (info.need and not info.approvals)]
    envelopes = caps.cap_notifications(members, cap) if cap else []
    if binding := batch.settings and batch.settings.binding:
        for info in members:  # A task that began with no program has no name for its turn.
            own = binding.model_copy(update={"turn": ""}) if info.turn == "" else binding
            envelopes.append(command(info.session, Rebind(binding=own)))
    envelopes += [command(info.session, Resume()) for info in stopped if info.parked or not cap]
    envelopes += [
        command(info.session, Resume(fingerprint=for_session(env, archive, info.session)))
        for info in members
        if key_does_not_work(info) or (other_keys and (info.due or info.status in ("running", "waiting")))
    ]
    connection.link.send([*envelopes, *reports(archive.reader, [batch])], env=connection.env)


class ReadBatch(Request, access="read"):
    """Returns the status of each task of a batch."""

    batch: OwnBatch

    def handle(self, connection: Connection) -> BatchSummary:
        if (batch := _load_by_id(connection.archive, self.batch)).settings is None:
            raise BadInput("No such batch has run.", code="not_found")
        return summarize(connection.archive, batch, list(batch.jobs), [])


class BatchStopped(Data):
    withdrawn: int
    interrupted: int


class StopBatch(Write, access="run"):
    """Withdraws the queued tasks, and interrupts the running ones."""

    batch: OwnBatch

    def handle(self, connection: Connection) -> BatchStopped:
        archive, before = connection.archive, _load_by_id(connection.archive, self.batch)
        if before.settings is None:
            remedy = "Give the files, or the name, that it was started with."
            raise BadInput("No such batch has run.", remedy, code="not_found")
        connection.apply([withdrawal(before)])
        batch = load(archive, self.batch)
        _interrupt(connection, running_sessions(archive, batch), "Stopped with its batch.")
        started_meanwhile = len(batch.by_session) - len(before.by_session)
        return BatchStopped(withdrawn=len(before.queue) - started_meanwhile, interrupted=len(batch.running))
