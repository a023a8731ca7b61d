"""This module finishes a turn: it collects the worktree's patch, and runs the task's check and last hooks."""

import asyncio
from functools import partial

from orchestrator.files import worktree
from orchestrator.files.clean_patch import LEFT_OUT, cleaned
from orchestrator.files.trees import Trees
from orchestrator.model.errors import SegueError
from orchestrator.model.work import Work
from orchestrator.runtime import checks
from orchestrator.runtime.active import ActiveSession, AfterCommit
from orchestrator.runtime.checkpoints import after_writing, before_writing, record_background
from orchestrator.session import outcomes as o
from orchestrator.session.ending import ending, last_hooks
from orchestrator.session.events import TurnClosing
from orchestrator.session.rewinding import named


async def finish_turn(active: ActiveSession) -> AfterCommit | None:
    state, how = active.state, ending(active.state)
    assert state.turn and how
    await active.close_external_run()
    await record_background(active)
    check = state.setup.check if how.outcome == "done" and not state.turn.closing else None
    if check or state.in_worktree:
        return AfterCommit(partial(_end, active, how, check))
    await _end(active, how, None)
    return None


async def _end(active: ActiveSession, how: o.Ending, check: str | None) -> None:
    state, place, patch, work = active.state, active.place, b"", None
    try:
        # The work is read first, so that it excludes files that the check creates.
        if state.in_worktree:
            work = await worktree.work_in(place.cwd, place.env, state.work.latest)
            patch = await asyncio.to_thread(_patch, active, work)
        if check:
            failed = await _check(active, check)
            work = work and await worktree.checked(place.cwd, place.env, work)
            active.report(o.CheckFinished(failed.told("It", to_model=True) if failed else "", work))
            if not ending(state):
                return
            how = o.Ending("failed", failed.told("The check")) if failed else how
    except (SegueError, OSError) as error:
        how = o.Ending("failed", f"{how.reason} {error}".strip())
    how = how._replace(reason=active.keys.scrub(how.reason))
    if hooks := last_hooks(state, how):
        active.report(TurnClosing(hooks=True, **how._asdict()))
    for hook in hooks:
        await active.hook(hook, None, **({"reason": how.outcome} if hook == "session_end" else {}))
    await active.remove_temporary_files()
    active.report(o.TurnFinished(how, patch, work))


def _patch(active: ActiveSession, work: Work) -> bytes:
    trees = Trees.at(active.place.cwd)
    patch, left_out, _ = cleaned(trees.patch(work.base, work.tree), active.keys, trees)
    # `git apply` skips text before the first file.
    return f"{LEFT_OUT.format(named(left_out))}\n".encode() + patch if left_out else patch


async def _check(active: ActiveSession, command: str) -> checks.Failed | None:
    """In the user's own directory, what a check writes can be taken back too."""
    if not active.state.in_worktree:
        await before_writing(active)
        await active.journal.commit()
    failed = await checks.run(active, command)
    if active.state.files.open:
        await after_writing(active)
    return failed
