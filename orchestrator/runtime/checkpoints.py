"""Recording the directory around calls that may write, and carrying out a rewind."""

import asyncio
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.config.settings import Settings, load_settings
from orchestrator.files import pruning, restoring
from orchestrator.files.checkpoints import changed_since, take
from orchestrator.files.comparison import compare
from orchestrator.files.repository import Repository
from orchestrator.model.changes import files_in, unpacked
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import outcomes as o
from orchestrator.session.events import CheckpointTaken
from orchestrator.system.home import checkpoints

_BEAT_SECONDS = 0.2
_LAST_BREATH = 0.5
"""How long after the last beat a tool may still have run."""


def _settings(home: Path) -> Settings:
    try:
        return load_settings(home)
    except SegueError:
        return Settings()


def _repository(active: ActiveSession, directory: str) -> Repository:
    return Repository.of(checkpoints(active.host.scratch.parent), directory)


async def before_writing(
    active: ActiveSession, calls: Sequence[Call] = (), targets: Sequence[Path] = (), exact: bool = False
) -> None:
    """`targets` are the files that the calls name. With `exact`, they write no other."""
    state = active.state
    if state.files.open or not _settings(active.host.scratch.parent).checkpoints:
        return
    directory = Path(os.path.realpath(state.setup.cwd))
    # Git records nothing that is inside a repository's own folder.
    inside = {t: t.relative_to(directory) for t in targets if t.is_relative_to(directory)}
    named = {target: str(path) for target, path in inside.items() if path.parts and ".git" not in path.parts}
    repository, commit, problem = _repository(active, str(directory)), "", ""
    try:
        commit = await asyncio.to_thread(take, repository, directory, state.id, named.values())
    except (SegueError, OSError) as error:
        problem = f"No checkpoint could be taken: {error}"
    else:
        active.pulse = asyncio.ensure_future(_beat(repository.pulse(state.id)))
    active.report(
        o.Recorded(
            directory=str(directory),
            commit=commit,
            calls=tuple(call.id for call in calls),
            named=tuple(named.values()),
            exact=exact,
            outside=tuple(str(target) for target in targets if target not in named),
            problem=problem,
        )
    )


async def _beat(pulse: Path) -> None:
    """After a crash, the file's time tells what the tools did from what others did later."""
    with suppress(OSError):
        while True:
            pulse.touch(0o600)
            await asyncio.sleep(_BEAT_SECONDS)


async def after_writing(active: ActiveSession) -> None:
    step, home = active.state.files.open, active.host.scratch.parent
    assert step
    found = o.Compared("", {}, [], step.before.problem)
    repository, crashed = _repository(active, step.before.directory), active.pulse is None
    try:
        if step.before.commit:
            found = await asyncio.to_thread(_compare, repository, step.session, step.before, crashed)
    except (SegueError, OSError) as error:
        found = found._replace(problem=f"No checkpoint could be taken: {error}")
    active.stop_pulse()
    active.report(found._replace(uncovered=[*step.before.outside, *found.uncovered]))
    if pruning.due(checkpoints(home)):
        threading.Thread(target=_prune, args=(home,), daemon=True).start()


def _compare(repository: Repository, session: str, before: CheckpointTaken, crashed: bool) -> o.Compared:
    commit = take(repository, Path(before.directory), session, before.named)
    changes, uncovered, problem = compare(repository, before.commit, commit)
    if before.exact:
        # Whatever else changed meanwhile is someone else's work.
        own = {f"{folder}/" for path in before.named for folder in (path, *Path(path).parents)}
        changes = {path: each for path, each in changes.items() if path in own or path in before.named}
        uncovered = [path for path in uncovered if path in before.named]
    if crashed and (pulse := repository.pulse(session)).exists():
        later = changed_since(Path(before.directory), files_in(changes), pulse.stat().st_mtime + _LAST_BREATH)
        changes, uncovered = {p: each for p, each in changes.items() if p not in later}, [*uncovered, *later]
    return o.Compared(commit, changes, uncovered, problem)


def _prune(home: Path) -> None:
    settings = _settings(home)
    with suppress(SegueError, OSError):
        pruning.prune(checkpoints(home), settings.checkpoint_days, settings.checkpoint_mb * 2**20)


async def rewind(active: ActiveSession) -> None:
    """The plan is committed before a file changes, and carrying it out twice does no harm."""
    state, journal = active.state, active.journal
    assert state.files.rewinding
    _, started, planned = state.files.rewinding
    directory = Path(os.path.realpath(state.setup.cwd))
    repository = _repository(active, str(directory))
    try:
        if planned is None:
            steps = [unpacked(await journal.blob(name)) for name in started.changes]
            plan = await asyncio.to_thread(restoring.plan, repository, directory, state.id, steps)
            active.report(o.Planned(*plan))
            return
        await journal.commit()
        changes = unpacked(await journal.blob(planned.changes))
        left = await asyncio.to_thread(restoring.apply, repository, directory, changes)
    except (SegueError, OSError) as error:
        active.report(o.NotRestored(str(error)))
    else:
        active.report(o.Restored(sorted({*files_in(changes)} - {*left}), left))
