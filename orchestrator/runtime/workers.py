"""This module takes a sub-agent's work from its worktree into its parent's directory, for `merge_work`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from orchestrator.files import worktree
from orchestrator.files.landing import Destination, write_whole
from orchestrator.files.repository import Owner, Repository
from orchestrator.files.trees import Trees
from orchestrator.model.changes import files_in
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.listing import is_session
from orchestrator.model.tools import Output, Place
from orchestrator.model.work import Work
from orchestrator.runtime.journal import Journal
from orchestrator.session.events import TrialCut, WorkMerged
from orchestrator.session.landing import not_merged
from orchestrator.session.rewinding import named
from orchestrator.session.team import known_child


async def merge(
    journal: Journal,
    repository: Callable[[str], Repository],
    place: Place,
    name: str,
    markers: bool,
    require_writable: Callable[[Path], object],
) -> Output:
    state = journal.state
    worker = await journal.peek(name) if is_session(name) else None
    if not (worker and worker.setup.parent == state.id):  # A map's items are known only by their ids.
        worker = await journal.peek(known_child(state, name, inherited=True))
    if worker.turn or not worker.ended:
        raise BadInput(f"{name} is still at work. Wait for its report.")
    if not worker.in_worktree:
        raise BadInput(f"{name} has no worktree. What it changed is in your directory already.")
    if state.setup.trial and worker.id in state.family.inherited:
        work = whole = _from_the_recording(journal, worker.work.latest, place.cwd)
    else:
        whole = await worktree.work_in(Path(worker.setup.cwd), place.env, worker.work.latest)
        work = worker.work.still_to_land(whole, "") if worker.work.landed else whole
    work = not_merged(state, worker.id, work)
    destination = await Destination.of(place.cwd, place.env)
    store = repository(str(destination.top))
    changes, conflicts = await destination.plan(work, store, Owner(state.id), markers)
    if conflicts and not markers:
        raise BadInput(
            f"Nothing was changed, since these conflict with your files: {named(conflicts)}. "
            "`with_conflicts` merges it with conflict markers."
        )
    for path in (paths := files_in(changes)):
        require_writable(destination.top / path)
    await write_whole(store, destination.top, changes)
    journal.decide(WorkMerged(child=worker.id, work=whole))
    said = (
        f"Merged: {named([f'{it} ({changes[it].kind})' for it in paths])}."
        if paths
        else "You have all of it."
    )
    if conflicts:
        said += f" Resolve the conflict markers now, in: {named(conflicts)}."
    if ignored := await worktree.ignored_output(Path(worker.setup.cwd), place.env, place.cwd):
        said += f" Not merged, since git ignores them: {named(ignored)}."
    return Output(said)


def _from_the_recording(journal: Journal, work: Work | None, copy: Path) -> Work:
    """A trial has a recorded worker's trees if it has the project's history."""
    trial = journal.state.setup.trial
    assert trial
    with suppress(SegueError):
        if work and not trial.files.inner and Trees.at(copy).has(work.base, work.tree):
            return work
    journal.decide(TrialCut(reason="Cut short at a merge of a recorded worker, whose work it cannot have."))
    raise BadInput("Not run: this is a trial, and it cannot have that worker's work.")
