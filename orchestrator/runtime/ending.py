"""This module finishes a turn: it collects the worktree's patch, and runs the task's check and last hooks."""

import asyncio
from contextlib import nullcontext
from functools import partial

from orchestrator.files import git_folders, worktree
from orchestrator.files.clean_patch import LEFT_OUT, cleaned
from orchestrator.files.repository import Repository
from orchestrator.model.errors import SegueError
from orchestrator.runtime.active import ActiveSession, AfterCommit
from orchestrator.runtime.checkpoints import record_background
from orchestrator.session import outcomes as o
from orchestrator.session.ending import ending, last_hooks
from orchestrator.session.events import TurnClosing
from orchestrator.session.rewinding import named
from orchestrator.system.process import shell_argv
from orchestrator.tools import launch

_CHECK_SECONDS = 600
_CHECK_SHOWN = 600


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
    state, patch, patch_file = active.state, b"", ""
    try:
        # The patch is taken first, so that it excludes files that the check creates.
        if state.in_worktree:
            patch, patch_file = await _changes(active)
        if check:
            how = await _check(active, check) or how
    except (SegueError, OSError) as error:
        how = o.Ending("failed", f"{how.reason} {error}".strip())
    how = how._replace(reason=active.keys.scrub(how.reason))
    if hooks := last_hooks(state, how):
        active.report(TurnClosing(hooks=True, **how._asdict()))
    for hook in hooks:
        await active.hook(hook, None, **({"reason": how.outcome} if hook == "session_end" else {}))
    await active.remove_temporary_files()
    active.report(o.TurnFinished(how, patch, patch_file))


async def _changes(active: ActiveSession) -> tuple[bytes, str]:
    """Returns the worktree's patch. A sub-agent also saves it as a file, for its parent to apply."""
    place = active.place
    found = await worktree.diff(place.cwd, place.env)
    git = git_folders.find(place.cwd)
    repository = Repository(git.own if git else place.cwd)
    patch, left_out, _ = await asyncio.to_thread(cleaned, found, active.keys, repository)
    if left_out:  # `git apply` skips text before the first file.
        patch = f"{LEFT_OUT.format(named(left_out))}\n".encode() + patch
    if not (patch and active.state.setup.parent):
        return patch, ""
    place.scratch.mkdir(parents=True, exist_ok=True)
    file = place.scratch / "changes.patch"
    await asyncio.to_thread(file.write_bytes, patch)
    return patch, str(file)


async def _check(active: ActiveSession, command: str) -> o.Ending | None:
    place, seconds = active.place, active.state.setup.timeout or _CHECK_SECONDS
    if active.state.confined:  # The check runs code that the agent wrote.
        place = (await active.toolbox()).place
    async with place.sandbox.guarding() if place.sandbox else nullcontext():
        ran = await launch.run(place, shell_argv(command), env=launch.inherited(place), timeout=seconds)
    if ran.timed_out:
        return o.Ending("failed", f"The check did not end within {seconds:g} s.")
    if ran.status:
        said = active.keys.scrub(ran.text).strip()[-_CHECK_SHOWN:]
        return o.Ending("failed", f"The check exited with status {ran.status}. {said}".strip())
    return None
