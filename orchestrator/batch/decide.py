"""Turns a batch's commands into events, and starts queued tasks up to the concurrency limit."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple, assert_never

from eventstore.records import Commit
from orchestrator.batch import definition, trials
from orchestrator.batch import events as e
from orchestrator.batch.state import Batch
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.items import Message
from orchestrator.model.statuses import TurnOutcome
from orchestrator.model.team import Budget
from orchestrator.session.commands import COMMANDS, Interrupt, Report, SetCap, Start, firing_report
from orchestrator.session.draft import caps
from orchestrator.session.events import CapChanged

REDONE = "Stopped, to be run again by another definition of the agent."


def decide(batch: Batch, command: e.Command) -> Iterator[e.Event]:
    """Yields events, each of which the caller must apply before taking the next. Rejects with BadInput."""
    if batch.settings is None and not isinstance(command, e.Submit):
        raise BadInput(f"There is no batch {batch.id}.")
    was_busy = bool(batch.running)
    match command:
        case e.Submit():
            yield from _submit(batch, command)
        case Report():
            # A session reports again after each later turn. That counts, unless a retry replaces it.
            job = batch.by_session.get(command.child)
            if job and job.sessions[-1] == command.child and job.task.id not in batch.queue:
                yield e.TaskEnded(
                    session=command.child, outcome=command.outcome, reason=command.reason, patch=command.patch
                )
        case e.SetAside(session=session, back=back):
            if session in batch.running and back == (session in batch.aside):
                yield e.TaskSetAside(session=session, back=back)
        case Interrupt():
            if batch.queue:
                yield e.TasksWithdrawn(ids=tuple(batch.queue))
            for session in list(batch.running):
                yield e.TaskEnded(session=session, outcome="interrupted", reason=command.reason, stopped=True)
        case SetCap():
            yield CapChanged(pot=batch.pot, budget=batch.cap.changed(command.budget))
        case e.Scored() | e.Concluded():
            yield command
        case _:
            assert_never(command)
    assert batch.settings
    # A map's items are alike, so if one waits for the user, thousands would.
    while (
        batch.queue
        and len(batch.running) - (0 if batch.owner else len(batch.aside)) < batch.settings.concurrency
    ):
        session = hashlib.sha256(f"{batch.id}:{batch.seq + 1}".encode()).hexdigest()[:12]
        yield e.TaskStarted(id=next(iter(batch.queue)), session=session)
    if batch.awaited and not (batch.queue or batch.running):
        yield e.Drained(seq=batch.awaited)
    elif was_busy and not (batch.owner or batch.queue or batch.running or batch.settings.rounds):
        done = sum(batch.stage(name) == "done" for name in batch.jobs)
        yield e.Finished(done=done, failed=len(batch.jobs) - done)


def _submit(batch: Batch, command: e.Submit) -> Iterator[e.Event]:
    foreign = by_other_definitions(batch, command) if command.earlier else {}
    open_question = {name: parts for name, parts in foreign.items() if not parts.kept}
    if open_question and command.earlier == "refuse":
        raise BadInput(
            f"Another definition of the agent began {described(open_question)}.",
            Remedy("keep_or_redo"),
            code="conflict",
        )
    # The budget is created at once, so that a limit set later counts what was spent before it.
    cap = batch.cap.changed(Budget(max_cost=command.max_cost))
    if batch.settings is None or cap != batch.cap:
        yield CapChanged(pot=batch.pot, budget=cap)
    if command.settings != batch.settings:
        yield command.settings
    listed = {task.id for task in command.tasks}
    if gone := tuple(name for name in batch.queue if name not in listed):
        yield e.TasksWithdrawn(ids=gone)
    if open_question and command.earlier == "keep":
        yield e.TasksKept(ids=tuple(open_question))
    redone = dict.fromkeys(foreign if command.earlier == "redo" else ())
    for session in command.again:
        if (job := batch.by_session.get(session)) and job.sessions[-1] == session:
            redone[job.task.id] = None
    for name in redone:
        if batch.stage(name) == "running":
            yield e.TaskEnded(session=batch.jobs[name].sessions[-1], outcome="interrupted", reason=REDONE)
    retry = command.retry_failed
    if wanted := tuple(task for task in command.tasks if task.id in redone or _wanted(batch, task, retry)):
        yield e.TasksQueued(tasks=wanted)
    if command.awaited:
        yield e.Awaited(seq=command.awaited)


class Difference(NamedTuple):
    parts: list[str]
    kept: bool
    """The user has chosen to keep the task for this definition."""


def by_other_definitions(batch: Batch, command: e.Submit) -> dict[str, Difference]:
    """Returns the tasks that another definition began, except those that the command retries anyway."""
    compared: dict[int, list[str]] = {}

    def differences(settings: e.Configured) -> list[str]:
        if id(settings) not in compared:
            compared[id(settings)] = definition.differences(settings.setup, command.settings.setup)
        return compared[id(settings)]

    found = {}
    for task in command.tasks:
        job = batch.jobs.get(task.id)
        if not (job and job.under) or task.id in batch.queue or _wanted(batch, task, command.retry_failed):
            continue
        if parts := differences(job.under):
            found[task.id] = Difference(parts, bool(job.kept_for and not differences(job.kept_for)))
    return found


def described(tasks: Mapping[str, Difference]) -> str:
    parts = sorted({part for each in tasks.values() for part in each.parts})
    return f"{len(tasks):,} of this batch's tasks. It differs in: {', '.join(parts)}"


def _wanted(batch: Batch, task: e.Task, retry_failed: bool) -> bool:
    if task.id not in batch.jobs:
        return True
    stage = batch.stage(task.id)
    return task != batch.jobs[task.id].task if stage == "queued" else retry_failed and stage == "failed"


def follow_up(batch: Batch, event: e.Event, commit: Commit) -> None:
    """Adds the budget update or the command that must be committed with an event just applied."""
    name = f"{batch.id}:{batch.seq}"
    if isinstance(event, CapChanged):
        commit.caps[event.pot] = caps(event.budget)
    elif isinstance(event, e.TaskEnded) and event.stopped:
        commit.envelopes.append(COMMANDS.envelope(name, event.session, Interrupt(reason=event.reason)))
    elif isinstance(event, e.Drained) and batch.owner:
        report = Report(child=batch.id, outcome="done", report=str(event.seq))
        commit.envelopes.append(COMMANDS.envelope(name, batch.owner, report))
    elif isinstance(event, e.Finished) and batch.settings and (firing := batch.settings.firing):
        outcome: TurnOutcome = "failed" if event.failed else "done"
        reason = f"{event.failed:,} of {len(batch.jobs):,} tasks failed." * bool(event.failed)
        commit.envelopes.append(firing_report(firing.stream, firing.number, outcome, reason))
    elif isinstance(event, e.TaskStarted):
        assert batch.settings
        job, common = batch.jobs[event.id], batch.settings.setup
        task, tries = job.task, len(job.sessions)
        own = {
            "title": f"{common.title}/{task.id}" + (f" (try {tries})" if tries > 1 else ""),
            "cwd": task.cwd or common.cwd,
            "check": task.check or common.check,
            "timeout": task.timeout or common.timeout,
            "batch": batch.id,
            "pots": common.pots if batch.owner else common.pots | {batch.pot: batch.cap},
        }
        if task.trial:
            first = trials.first_commands(batch.settings, common.model_copy(update=own), task, event.session)
            commit.envelopes += [
                COMMANDS.envelope(f"{name}:{n}", event.session, it) for n, it in enumerate(first)
            ]
            return
        message = Message(origin="parent" if batch.owner else "user", text=task.prompt)
        start = Start(
            setup=common.model_copy(update=own),
            message=message,
            binding=batch.settings.binding,
            traceparent=batch.settings.traceparent,
        )
        commit.envelopes.append(COMMANDS.envelope(name, event.session, start))
