"""This module takes checkpoints before and after tool calls that may write files, and performs rewinds."""

import asyncio
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.config.settings import load_settings
from orchestrator.files import planning, pruning, restoring
from orchestrator.files.checkpoints import take
from orchestrator.files.overwritten import EVERY_SECONDS, Sweeper
from orchestrator.files.pulse import Pulse, changes_since
from orchestrator.files.repository import TRIAL, Owner
from orchestrator.files.sandbox import caches
from orchestrator.model.changes import files_in, unpacked
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import outcomes as o
from orchestrator.session.events import CheckpointTaken, RewindFailed
from orchestrator.session.evolve.files import forgotten_by
from orchestrator.session.files_state import Step
from orchestrator.system.home import checkpoints
from orchestrator.system.threads import start_thread
from orchestrator.tools.background_jobs import ENDED_JOBS

_BEAT_SECONDS = 0.2
_QUICK_SECONDS = 0.05
"""Folders are watched only for a command that runs longer than this."""
_JOB_SWEEPS = 10
"""Jobs may run for days, so their pause between sweeps is this many times a command's."""
_FAILURES = (SegueError, OSError)


def switched_off(active: ActiveSession) -> bool:
    """Unreadable settings leave checkpoints on."""
    if (trial := active.state.setup.trial) and not trial.checkpoints:
        return True
    with suppress(SegueError):
        return not load_settings(active.home).checkpoints
    return False


def _owner(active: ActiveSession) -> Owner:
    state = active.state
    if state.setup.trial:
        return Owner(state.id, TRIAL)
    return Owner(state.id, state.turn.began if state.turn else state.files.turn)


async def checkpoint(
    active: ActiveSession,
    calls: Sequence[Call] = (),
    targets: Sequence[Path] = (),
    exact: bool = False,
    sealed: bool = False,
) -> CheckpointTaken:
    """Takes a checkpoint. `targets` are the files that the calls name. With `exact`, they write no other."""
    directory = Path(os.path.realpath(active.state.setup.cwd))
    named = {it: str(it.relative_to(directory)) for it in targets if directory in it.parents}
    repository, commit, problem = active.repository(str(directory)), "", ""
    temporary = (active.place.scratch / "tmp").resolve()
    try:
        nested = await asyncio.to_thread(active.sandbox.repositories) if active.sandbox and not exact else []
        commit, partial, unrecorded = await asyncio.to_thread(
            take, repository, directory, _owner(active), [*named.values()], active.env, nested
        )
    except _FAILURES as error:
        problem = f"No checkpoint could be taken: {error}"
    else:
        problem = f"{partial}, so what commands change cannot be taken back." if partial and not exact else ""
        if active.sandbox:
            active.sandbox.protect([Path(os.path.normpath(directory / path)) for path in unrecorded])
    await record_background(active, commit)  # With a checkpoint of its own, it would leave a gap.
    return CheckpointTaken(
        directory=str(directory),
        commit=commit,
        calls=tuple(call.id for call in calls),
        named=tuple(named.values()),
        exact=exact,
        outside=tuple(str(it) for it in targets if not any(map(it.is_relative_to, (directory, temporary)))),
        problem=problem,
        sealed=sealed,
        format=3,
    )


def begin_step(active: ActiveSession, taken: CheckpointTaken) -> None:
    active.stop_pulse()
    if active.job_watch and active.has_jobs:  # The step watches their changes too.
        active.job_watch.cancel()
    if taken.commit:
        repository = active.repository(taken.directory)
        active.sweeper = _sweeper(active, taken)
        active.pulse = asyncio.ensure_future(_beat(Pulse(repository, active.state.id), active.sweeper))
    active.report(taken)


def _sweeper(active: ActiveSession, taken: CheckpointTaken, began: float = 0) -> Sweeper | None:
    repository, directory = active.repository(taken.directory), Path(taken.directory)
    return None if taken.exact else Sweeper(repository, directory, active.env, active.state.id, began)


async def before_writing(active: ActiveSession, calls: Sequence[Call] = ()) -> None:
    """Takes a checkpoint, if none is open, for work that runs even if the checkpoint fails."""
    if not (active.state.files.open or switched_off(active)):
        begin_step(active, await checkpoint(active, calls))


async def _beat(pulse: Pulse, sweeper: Sweeper | None) -> None:
    async with asyncio.TaskGroup() as beside:
        if sweeper:
            beside.create_task(_sweep(sweeper))
        while True:
            pulse.beat()
            await asyncio.sleep(_BEAT_SECONDS)


async def _sweep(sweeper: Sweeper, slower: int = 1) -> None:
    await asyncio.sleep(_QUICK_SECONDS)
    pause, over = EVERY_SECONDS, threading.Event()
    start_thread(lambda: sweeper.watch(over))
    try:
        with suppress(*_FAILURES):
            while True:
                await asyncio.sleep(pause)
                pause = slower * await asyncio.to_thread(sweeper.sweep)
    finally:
        over.set()


async def _with_overwritten(
    active: ActiveSession, step: Step, found: o.CheckpointsCompared
) -> o.CheckpointsCompared:
    sweeper, active.sweeper = active.sweeper or _sweeper(active, step.before, step.began), None
    if sweeper and sweeper.has_versions and found.commit:
        with suppress(*_FAILURES):
            commits, by_job = (step.before.commit, found.commit), step.before.background
            lost = await asyncio.to_thread(sweeper.store, _owner(active), commits, by_job=by_job)
            return found._replace(overwritten=lost)
    return found


async def after_writing(active: ActiveSession) -> None:
    step, home = active.state.files.open, active.home
    assert step
    before = step.before
    found = o.CheckpointsCompared("", {}, [], before.problem)
    try:
        if before.commit:
            found = await _compare(active, step, attended=active.pulse is not None)
    except _FAILURES as error:
        # The first checkpoint is still valid, so the next successful one covers these changes.
        found = o.CheckpointsCompared(
            before.commit, {}, [], f"No checkpoint could be taken: {error}", watched=True
        )
    active.stop_pulse()
    found = await _with_overwritten(active, step, found)
    active.report(found._replace(uncovered=[*before.outside, *found.uncovered]))
    _watch_jobs(active)
    if pruning.due(checkpoints(home)):
        threading.Thread(target=_prune, args=(home,), daemon=True).start()


async def _compare(active: ActiveSession, step: Step, attended: bool, now: str = "") -> o.CheckpointsCompared:
    repository, owner = active.repository(step.before.directory), _owner(active)
    running = active.has_jobs  # A job may write, and end, while the checkpoint is taken.
    found = await asyncio.to_thread(changes_since, repository, step, owner, active.env, attended, now)
    return found._replace(watched=running)


def _watch_jobs(active: ActiveSession) -> None:
    """Notes on disk when the background jobs end, with a checkpoint. An idle session cannot commit."""
    if not (watch := active.state.files.watch) or not active.has_jobs:
        return
    repository, owner = active.repository(watch.before.directory), _owner(active)
    pulse, directory = Pulse(repository, active.state.id), Path(watch.before.directory)
    active.sweeper = sweeper = Sweeper(repository, directory, active.env, active.state.id)

    async def follow() -> None:
        async with asyncio.TaskGroup() as beside:
            sweeping = beside.create_task(_sweep(sweeper, _JOB_SWEEPS))
            while active.has_jobs:
                pulse.beat()
                await asyncio.sleep(_BEAT_SECONDS)
            sweeping.cancel()
        with suppress(*_FAILURES):
            pulse.stop((await asyncio.to_thread(take, repository, directory, owner, (), active.env)).commit)

    pulse.beat()
    active.job_watch = asyncio.ensure_future(follow())


async def record_background(active: ActiveSession, now: str = "") -> None:
    """Records background jobs' changes as a separate step. `now` is a checkpoint just taken."""
    if not (watch := active.state.files.watch) or active.state.files.open:
        return
    if active.job_watch:
        active.job_watch.cancel()
    same_place = watch.before.directory == os.path.realpath(active.state.setup.cwd)
    with suppress(*_FAILURES):
        found = await _compare(active, watch, active.has_jobs, now if same_place else "")
        found = await _with_overwritten(active, watch, found)
        active.report(watch.before)
        active.report(found)
    _watch_jobs(active)


def _prune(home: Path) -> None:
    """Deletes old checkpoints, unless the settings are unreadable: they may ask to keep more."""
    with suppress(*_FAILURES):
        settings = load_settings(home)
        pruning.prune(checkpoints(home), settings.checkpoint_days, settings.checkpoint_mb * 2**20)
        caches.prune(home, settings.checkpoint_days)
        for job in home.glob(f"scratch/*/{ENDED_JOBS}/*"):
            if job.stat().st_mtime < time.time() - settings.checkpoint_days * 86400:
                job.unlink()


async def rewind(active: ActiveSession) -> None:
    """Plans a rewind or, once the plan is committed, applies it. Applying it twice is harmless."""
    state, journal = active.state, active.journal
    assert state.files.rewinding
    _, started, planned = state.files.rewinding
    directory = Path(os.path.realpath(state.setup.cwd))
    repository = active.repository(str(directory))
    try:
        if planned is None:
            steps = [unpacked(await journal.blob(name)) for name in started.changes]
            arguments = repository, directory, _owner(active), steps, started.force
            plan = await asyncio.to_thread(planning.plan, *arguments)
            # A job that goes with the rewind may hold a database. A refused rewind stops no job.
            blocked = "in_use" in plan.missed.values() and (started.force or not plan.collisions)
            if blocked and active.has_jobs and (span := forgotten_by(state, started)):
                await active.stop_jobs(*span)
                plan = await asyncio.to_thread(planning.plan, *arguments)
            active.report(plan)
            return
        if active.job_watch and not active.has_jobs:  # The jobs' last checkpoint must not see the rewind.
            await asyncio.wait([active.job_watch])
        changes = unpacked(await journal.blob(planned.changes))
        left = await asyncio.to_thread(restoring.apply, repository, directory, changes)
    except _FAILURES as error:
        active.report(RewindFailed(reason=str(error)))
    else:
        active.report(o.FilesRestored(sorted({*files_in(changes)} - {*left}), left))
