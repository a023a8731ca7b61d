"""This module gives a session its worktree, and makes it again after `segue clean`."""

import shlex
from dataclasses import replace
from pathlib import Path

from orchestrator.files import git_folders, worktree
from orchestrator.files.trees import Trees
from orchestrator.model.errors import SegueError
from orchestrator.runtime import checks
from orchestrator.runtime.active import ActiveSession
from orchestrator.session.events import SessionChanged
from orchestrator.session.outcomes import NoticeForModel
from orchestrator.system.git_root import git_root


async def enter(active: ActiveSession) -> None:
    place, extras = active.place, active.state.setup.worktree_files
    cwd = await worktree.create(place.cwd, place.scratch / "worktree", place.env, extras=extras)
    made = {"worktree_path": str(cwd), "worktree_source_dir": str(place.cwd)}
    verdict = await active.hook("worktree_create", replace(place, cwd=cwd), **made)
    if verdict.decision != "allow":
        raise SegueError(f"A hook refused the new worktree: {verdict.reason}")
    active.report(SessionChanged(cwd=str(cwd), worktree=True))


async def prepare(active: ActiveSession) -> None:
    """Runs the project's setup script, unless the agent's own commands would need approval."""
    state, script = active.state, active.place.scratch / "worktree" / worktree.SETUP
    if not script.is_file():
        return
    source, command = (
        str(git_root(Path(state.came_from))),
        f"cd {shlex.quote(str(script.parent))} && sh {script.name}",
    )
    if not (state.confined or state.yolo):
        told = f"The project's tests need this first: (export SEGUE_SOURCE={shlex.quote(source)}; {command})"
    elif failed := await checks.run(active, command, SEGUE_SOURCE=source):
        told = failed.told(f"The project's setup, `{command}`,", to_model=True)
    else:
        return
    active.report(NoticeForModel(told))


async def restore(active: ActiveSession) -> None:
    """Makes a removed worktree again from the work on record, if its repository still has that."""
    state, place, work = active.state, active.place, active.state.work.latest
    if not (state.in_worktree and work) or place.cwd.is_dir():
        return
    origin, target = Path(state.came_from), place.scratch / "worktree"
    ours = place.cwd.is_relative_to(target) and origin.is_dir() and git_folders.find(origin)
    if ours and Trees.at(origin).has(work.base, work.tree):
        await worktree.create(origin, target, place.env, extras=state.setup.worktree_files, work=work)
        await prepare(active)
