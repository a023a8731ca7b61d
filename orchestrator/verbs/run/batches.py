"""Submitting a batch, watching it and reading how it went."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from eventstore.codec import pack
from orchestrator.batch import events as e
from orchestrator.batch.state import Batch, Stage, evolve
from orchestrator.config import task_file
from orchestrator.config.keys import Keys
from orchestrator.config.slash import addressee, expand_command
from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.model.listing import Info
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive
from orchestrator.queries.costs import total
from orchestrator.session.commands import Interrupt, Report, Resume, SetCap
from orchestrator.session.events import Setup
from orchestrator.system.git_root import git_root
from orchestrator.verbs.blockers import blocker, explain, family
from orchestrator.verbs.connection import Connection, envelope
from orchestrator.verbs.permission import Allowed, Caller, Permit
from orchestrator.verbs.run import caps, sessions
from orchestrator.verbs.run.follow import current_result
from orchestrator.verbs.verb import Data, Notice, Request, Update, Write

CONCURRENCY = 8
MAX_CONCURRENCY = 10_000
_CHECKS_SHOWN = 50


class BatchProgress(Update):
    stages: dict[Stage, int]
    spent: float
    """What counts against the cap."""
    ended: list[tuple[str, e.TaskEnded]]
    """The tasks that ended since the last update."""


class TaskPatch(Update):
    """What a task changed in its worktree."""

    task: str
    patch: bytes


@dataclass(frozen=True)
class TaskStatus:
    id: str
    session: str | None
    status: Stage | Literal["waiting"]
    cost_usd: float | None
    """With its sub-agents and its earlier tries."""
    reason: str
    tries: int
    outcome: str | None = None
    need: str | None = None
    remedy: Remedy | None = None
    reply: str = ""
    output: Any = None


@dataclass(frozen=True)
class BatchSummary:
    batch: str
    name: str
    tasks: Sequence[TaskStatus]
    cost_usd: float | None
    """Of every task that the batch ever ran."""
    max_cost: float | None
    counted_usd: float
    """What counts against the cap: the cost, and the worst case of each call whose outcome is unknown."""
    warnings: Sequence[str]


def identify(agent_file: Path, tasks: Path, name: str | None = None) -> str:
    """The batch's stream. It depends on the paths and not their contents, so the files can be edited."""
    if name is not None and not name.strip():
        raise BadInput("The name is blank.", Remedy("check_option", "name"))
    identity = name.strip() if name else [str(agent_file.resolve()), str(tasks.resolve())]
    return e.PREFIX + hashlib.sha256(pack(identity)).hexdigest()[:12]


def load(archive: Archive, stream: str) -> Batch:
    batch = Batch(stream)
    for _ in _catch_up(archive, batch):
        pass
    return batch


def _catch_up(archive: Archive, batch: Batch) -> Iterator[e.Event]:
    reader = archive.open()
    for stored in reader.events(batch.id, batch.seq) if reader else ():
        event = e.EVENTS.decode(stored.type, stored.version, stored.body)
        evolve(batch, event)
        yield event


def running_sessions(archive: Archive, batch: Batch) -> list[Info]:
    """The sessions of the tasks that are under way, with their sub-agents."""
    with archive.reader.snapshot():
        return [info for session in unpurged(archive, batch.running) for info in family(archive, session)]


def unpurged(archive: Archive, names: Iterable[str]) -> list[str]:
    """Those that were not purged."""
    heads = ((name, archive.reader.head(name)) for name in names)
    return [name for name, head in heads if head and (head.seq or head.due or head.parked)]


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


class RunBatch(Write):
    """Starts a batch, or brings it up to date and resumes it. It then goes on by itself.

    It returns when no task can go on: each has ended, waits for the user, or is queued behind those.
    """

    access = "run"
    batch: OwnBatch
    """From `identify`."""
    team: sessions.ServedTeam
    tasks: Annotated[Sequence[task_file.TaskLine], Permit(check=_only_prompts)]
    file: Allowed[Path]
    """Where the caller read the tasks. Messages name it, and a task's relative directory starts beside it."""
    name: Allowed[str | None] = None
    agent: str | None = None
    cwd: sessions.ServerDirectory = None
    concurrency: Allowed[int] = CONCURRENCY
    sessions_per_actor: int = 1
    max_cost: Allowed[float | None] = None
    requests_per_minute: float | None = None
    timeout: Allowed[float | None] = None
    worktree: bool = False
    worktree_files: tuple[str, ...] = ()
    yolo: bool = False
    sandbox: sessions.SandboxOn = None
    retry_failed: Allowed[bool] = False
    patches: bool = False
    """Tell the observer what each task that has ended changed in its worktree."""
    detach: Allowed[bool] = False

    def handle(self, connection: Connection) -> BatchSummary:
        archive, ids = connection.archive, [line.task.id for line in self.tasks]
        warnings = self._submit(connection, _load_by_id(archive, self.batch))
        for warning in warnings:
            connection.tell(Notice(text=warning))
        if not self.detach:
            _wait(connection, self.batch, ids)
        batch = load(archive, self.batch)
        for name in ids if self.patches else ():
            ended = batch.jobs[name].ended if name in batch.jobs else None
            if ended and ended.patch and unpurged(archive, [ended.session]):
                connection.tell(TaskPatch(task=name, patch=archive.reader.blob(ended.patch)))
        return _summary(archive, batch, ids, warnings)

    def _submit(self, connection: Connection, batch: Batch) -> list[str]:
        chosen = sessions.choose_agent(self.team, self.agent)
        caps.require_amount(self.max_cost, "max_cost")
        caps.require_amount(self.requests_per_minute, "requests_per_minute")
        for field, number in (
            ("concurrency", self.concurrency),
            ("sessions_per_actor", self.sessions_per_actor),
        ):
            if not 1 <= number <= MAX_CONCURRENCY:
                raise BadInput(
                    f"{number:,} is not from 1 to {MAX_CONCURRENCY:,}.", Remedy("check_option", field)
                )
        caps.require_prices(self.team, chosen.name, bool(self.max_cost or batch.cap.max_cost))
        setup = Setup(
            title=one_line(self.name or self.file.stem, 60),
            cwd=sessions.directory(self.cwd),
            team=self.team,
            agent=chosen.name,
            yolo=self.yolo,
            sandbox=sessions.sandbox_setting(self.team, self.sandbox),
            worktree=self.worktree,
            worktree_files=self.worktree_files,
            timeout=self.timeout,
            requests_per_minute=self.requests_per_minute,
            share=self.sessions_per_actor,
            owner=connection.token,
        )
        lines = _resolve(self.tasks, self.file, setup, batch, connection.env)
        _show_checks(connection, batch, lines)
        order = e.Submit(
            settings=e.Configured(setup=setup, concurrency=self.concurrency),
            tasks=tuple(line.task for line in lines),
            max_cost=self.max_cost,
            retry_failed=self.retry_failed,
        )
        connection.apply([envelope(e.COMMANDS, batch.id, order)], connection.env)
        if batch.seq:
            now = load(connection.archive, batch.id)
            _resume(connection, now, SetCap(pot=now.pot, budget=now.cap) if now.cap != batch.cap else None)
        return _warnings(batch, lines, self.file, self.retry_failed)


def _load_by_id(archive: Archive, stream: str) -> Batch:
    if not re.fullmatch(f"{e.PREFIX}[0-9a-f]{{12}}", stream):
        raise BadInput(f"`{one_line(stream, 40)}` is not the id of a batch.")
    return load(archive, stream)


def _resolve(
    lines: Sequence[task_file.TaskLine], path: Path, setup: Setup, batch: Batch, env: Mapping[str, str]
) -> list[task_file.TaskLine]:
    """The tasks as they are stored: with whole paths, and without keys."""
    assert setup.team
    agent, base = setup.team.agents[setup.agent], path.absolute().parent
    scrub = Keys(setup.team, env, folders=[setup.cwd]).scrub

    @cache
    def place(cwd: str) -> tuple[str, str | None]:
        try:
            found = (base / Path(cwd).expanduser()).resolve()
            if not found.is_dir():
                return str(found), f"{found} is not a directory. A relative `cwd` starts at the task file's."
        except (OSError, RuntimeError, ValueError):
            return cwd, f"`{one_line(cwd, 60)}` cannot be a directory."
        if setup.worktree and not git_root(found):
            return str(found), f"A worktree needs a git repository, and {found} is in none."
        return str(found), None

    resolved, problems = [], []
    for number, task in lines:
        directory, problem = place(task.cwd or setup.cwd)
        # The directory of a task that is done may well have been cleared away.
        if problem and not (task.id in batch.jobs and batch.stage(task.id) == "done"):
            problems.append((number, problem))
        if (other := addressee(agent, task.prompt)) != agent.name:
            problems.append(
                (number, f"Its command is for the agent `{other}`. Run the batch with that agent.")
            )
        stored = {
            "prompt": scrub(expand_command(agent, task.prompt, env)),
            "check": task.check and scrub(task.check),
            "cwd": task.cwd and directory,
        }
        resolved.append(task_file.TaskLine(number, task.model_copy(update=stored)))
    task_file.refuse(str(path), problems)
    return resolved


def _show_checks(connection: Connection, batch: Batch, lines: Sequence[task_file.TaskLine]) -> None:
    """They run with no approval, so each is shown before it first can."""
    known, new = {job.task.check for job in batch.jobs.values()}, dict[str, int]()
    for number, task in lines:
        if task.check and task.check not in known:
            new.setdefault(task.check, number)
    shown = [f"  line {number}: {one_line(check, 300)}" for check, number in new.items()]
    if len(shown) > _CHECKS_SHOWN:
        shown[_CHECKS_SHOWN:] = [f"  and {len(shown) - _CHECKS_SHOWN:,} more"]
    if shown:
        connection.tell(Notice(text="\n".join(["These checks will run as shell commands:", *shown])))


def _warnings(batch: Batch, lines: Sequence[task_file.TaskLine], path: Path, retry_failed: bool) -> list[str]:
    remedies = {
        "done": "is done, and is not run again. Give it a new id to run the new line.",
        "running": "is under way, and goes on as it was. Give it a new id to run the new line.",
    } | ({} if retry_failed else {"failed": "failed. Retrying what failed runs the new line."})
    found = [
        f"{path}, line {number} has changed, but task `{task.id}` {remedies[batch.stage(task.id)]}"
        for number, task in lines
        if task.id in batch.jobs and batch.stage(task.id) in remedies and task != batch.jobs[task.id].task
    ]
    if len(found) > 10:
        found[10:] = [f"{len(found) - 10:,} more lines of tasks that have started have changed."]
    if gone := len(batch.queue.keys() - {line.task.id for line in lines}):
        found.append(f"Queued tasks that are no longer in {path} will not run: {gone:,}.")
    return found


def _resume(connection: Connection, batch: Batch, cap: SetCap | None) -> None:
    members = running_sessions(connection.archive, batch)
    stopped = [info for info in members if info.parked or (info.need and not info.approvals)]
    envelopes = caps.cap_notifications(members, cap) if cap else []
    envelopes += [sessions.command(info.session, Resume()) for info in stopped if info.parked or not cap]
    for purged in batch.running.keys() - {info.session for info in members}:
        report = Report(child=purged, outcome="failed", report="", reason="Its session was purged.")
        envelopes.append(envelope(e.COMMANDS, batch.id, report))
    connection.link.send(envelopes, env=connection.env)


class ReadBatch(Request):
    """How each task of a batch stands."""

    access = "read"
    batch: OwnBatch

    def handle(self, connection: Connection) -> BatchSummary:
        if (batch := _load_by_id(connection.archive, self.batch)).settings is None:
            raise BadInput("No such batch has run.", code="not_found")
        return _summary(connection.archive, batch, list(batch.jobs), [])


class BatchStopped(Data):
    withdrawn: int
    interrupted: int


class StopBatch(Write):
    """Withdraws the queued tasks, and interrupts those under way."""

    access = "run"
    batch: OwnBatch

    def handle(self, connection: Connection) -> BatchStopped:
        archive, before = connection.archive, _load_by_id(connection.archive, self.batch)
        if before.settings is None:
            remedy = "Give the files, or the name, that it was started with."
            raise BadInput("No such batch has run.", remedy, code="not_found")
        connection.apply([envelope(e.COMMANDS, self.batch, e.Submit(settings=before.settings, tasks=()))])
        batch, halt = load(archive, self.batch), Interrupt(reason="Stopped with its batch.")
        busy = [info for info in running_sessions(archive, batch) if info.status in ("running", "waiting")]
        connection.post([connection.named(sessions.command(info.session, halt)) for info in busy])
        started_meanwhile = len(batch.by_session) - len(before.by_session)
        return BatchStopped(withdrawn=len(before.queue) - started_meanwhile, interrupted=len(batch.running))


def _wait(connection: Connection, stream: str, ids: Sequence[str]) -> None:
    archive = connection.archive
    batch = load(archive, stream)
    stage_of = {name: batch.stage(name) for name in ids if name in batch.jobs}
    stages, busy = Counter(stage_of.values()), batch.id

    def due(stream: str) -> bool:
        head = archive.reader.head(stream)
        return bool(head and head.due)

    def look() -> bool | None:
        nonlocal busy
        ended = []
        with archive.reader.snapshot():
            for event in _catch_up(archive, batch):
                if isinstance(event, e.TaskStarted | e.TaskEnded):
                    name = batch.by_session[event.session].task.id
                    if name in stage_of:
                        stages[stage_of[name]] -= 1
                        stage_of[name] = batch.stage(name)
                        stages[stage_of[name]] += 1
                        ended += [(name, event)] if isinstance(event, e.TaskEnded) else []
            if (head := archive.reader.head(batch.id)) and head.parked:
                raise SegueError(f"The batch cannot go on. {head.parked}")
            # One stream at work is enough to know, and the one found last time usually still is.
            busy = busy if due(busy) else next(filter(due, _streams(archive, batch)), "")
            spent = caps.use_of(archive, batch.pot, batch.cap).cost_usd
        connection.tell(BatchProgress(stages=stages, spent=spent, ended=ended))
        return None if busy else True

    with connection.link.watch([batch.id]) as watch:
        connection.until(watch, batch.id, look, remedy=Remedy("repeat"))


def _streams(archive: Archive, batch: Batch) -> Iterator[str]:
    """Every stream whose work could end a task, the likeliest to be busy first."""
    yield batch.id
    yield from reversed(batch.running)
    below = list(batch.running)
    while below:
        parent = below.pop()
        listed = archive.reader.listing_row(parent)
        # A sub-agent that waits for an actor is not listed yet, but its parent names it.
        children = {each.stream for each in archive.reader.rows_under(parent)}
        children.update(Info.of(listed).awaits if listed else ())
        yield from children
        below += children


def _summary(archive: Archive, batch: Batch, ids: Sequence[str], warnings: Sequence[str]) -> BatchSummary:
    with archive.reader.snapshot():
        spent = {
            name: total(
                info.cost for session in unpurged(archive, job.sessions) for info in family(archive, session)
            )
            for name, job in batch.jobs.items()
        }
        rows = [_row(archive, batch, name, spent.get(name, 0.0)) for name in ids]
        use = caps.use_of(archive, batch.pot, batch.cap)
    assert batch.settings
    return BatchSummary(
        batch.id,
        batch.settings.setup.title,
        rows,
        total(spent.values()),
        use.max_cost,
        use.cost_usd,
        warnings,
    )


def _row(archive: Archive, batch: Batch, name: str, cost: float | None) -> TaskStatus:
    if name not in batch.jobs:
        return TaskStatus(name, None, "queued", cost, "Withdrawn by another command.", 0)
    job, stage = batch.jobs[name], batch.stage(name)
    tries = len(job.sessions)
    if stage == "queued":
        return TaskStatus(name, None, stage, cost, "", tries)
    session = job.sessions[-1]
    if job.ended:
        row = TaskStatus(name, session, stage, cost, job.ended.reason, tries, job.ended.outcome)
        result = current_result(archive, session) if unpurged(archive, [session]) else None
        return replace(row, reply=result.reply, output=result.output) if result else row
    if unpurged(archive, [session]) and (blocked := blocker(archive, session)):
        reason, remedy = explain(blocked)
        return TaskStatus(name, session, "waiting", cost, reason, tries, need=blocked.need, remedy=remedy)
    return TaskStatus(name, session, stage, cost, "", tries)
