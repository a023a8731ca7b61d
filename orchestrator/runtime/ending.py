"""Closing a turn: its check, its patch and its report."""

import asyncio

from orchestrator.files import worktree
from orchestrator.model.errors import SegueError
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import turn
from orchestrator.system.process import run_command

_CHECK_SECONDS = 600
_CHECK_SHOWN = 600


async def wrap_up(active: ActiveSession, how: turn.Ending) -> None:
    state, patch, patch_file = active.state, b"", ""
    await active.dismiss()
    check = state.setup.check if how.outcome == "done" else None
    if check or state.in_worktree:
        await active.journal.commit()
    try:
        # The patch comes first, so that it holds the agent's work and not the check's leavings.
        if state.in_worktree:
            patch, patch_file = await _changes(active)
        if check:
            how = await _check(active, check) or how
    except (SegueError, OSError) as error:
        how = turn.Ending("failed", f"{how.reason} {error}".strip())
    await active.hook("session_end", reason=how.outcome)
    if not (state.setup.parent or state.setup.batch):
        await active.hook("on_user_input")
    turn.end(active.draft, how._replace(reason=active.keys.scrub(how.reason)), patch, patch_file)


async def _changes(active: ActiveSession) -> tuple[bytes, str]:
    """The worktree's patch, and for a sub-agent a file with it: its parent cannot retype a long one."""
    place = active.place
    found = await worktree.diff(place.cwd, place.env)
    patch = active.keys.scrub(found.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if not (patch and active.state.setup.parent):
        return patch, ""
    place.scratch.mkdir(parents=True, exist_ok=True)
    file = place.scratch / "changes.patch"
    await asyncio.to_thread(file.write_bytes, patch)
    return patch, str(file)


async def _check(active: ActiveSession, command: str) -> turn.Ending | None:
    place, seconds = active.place, active.state.setup.timeout or _CHECK_SECONDS
    ran = await run_command(command, cwd=place.cwd, env=place.env, timeout=seconds)
    if ran.timed_out:
        return turn.Ending("failed", f"The check did not end within {seconds:g} s.")
    if ran.status:
        said = active.keys.scrub(ran.text).strip()[-_CHECK_SHOWN:]
        return turn.Ending("failed", f"The check exited with status {ran.status}. {said}".strip())
    return None
