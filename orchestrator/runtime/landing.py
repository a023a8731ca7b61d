"""This module lands a worktree's work: it merges it, checks the result, and only then writes it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from filelock import AsyncFileLock

from orchestrator.files import planning, worktree
from orchestrator.files.landing import Destination, write_whole
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import files_in, packed, unpacked
from orchestrator.model.errors import SegueError
from orchestrator.model.text import one_line
from orchestrator.model.work import Work
from orchestrator.runtime import checks, worktrees
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import events as e
from orchestrator.session.outcomes import LandingHeld
from orchestrator.session.rewinding import named
from orchestrator.session.work_state import Landing

_MEND_CONFLICTS = (
    "These conflict with what is there now: {}. Resolve the conflict markers so that both changes do what "
    "they were meant to. An empty side of a whole file means that the file was deleted there."
)


async def land(active: ActiveSession) -> None:
    """After a crash it begins again, unless its plan is committed. Applying that twice is harmless."""
    state, landing = active.state, active.state.work.landing
    assert landing
    try:
        destination = await Destination.of(Path(state.came_from), active.place.env, landing.started.branch)
        store = active.repository(str(destination.top))
        store.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with AsyncFileLock(store.path.with_suffix(".landing"), mode=0o600):
            if not landing.planned:
                plan = _plan_undo if landing.started.undo else _plan
                active.report(await plan(active, landing, destination, store))
                await active.journal.commit()
            if landing.planned:
                await _apply(active, landing.planned, destination, store)
                active.report(e.LandingEnded(outcome="undone" if landing.started.undo else "landed"))
    except (SegueError, OSError) as error:
        if not state.work.landing:
            raise
        active.report(LandingHeld(active.keys.scrub(str(error))))


async def _plan(
    active: ActiveSession, landing: Landing, destination: Destination, store: Repository
) -> e.LandingPlanned | LandingHeld:
    state, place, started = active.state, active.place, landing.started
    whole = landing.set_aside or await worktree.work_in(place.cwd, place.env, state.work.latest)
    work = whole if started.again else state.work.still_to_land(whole, started.branch)
    merged = await destination.merge(work, onto := await destination.tree())
    held = _conflict(merged.conflicts) if merged.conflicts else None
    if not held and (marked := destination.trees.with_markers(work.base, work.tree)):
        held = LandingHeld(
            f"It has conflict markers in {named(marked)}.", _MEND_CONFLICTS.format(named(marked))
        )
    if started.resolve if held else started.checks:
        base, tree = (destination.trees.with_submodules(it, whole.tree) for it in (onto, merged.tree))
        active.report(e.WorkSetAside(work=whole))
        await active.journal.commit()
        held, whole = await _try_out(active, destination, whole, Work(base=base, tree=tree), held)
    if held:
        return held._replace(work=whole)
    if started.branch:
        message = f"{state.setup.title}\n\n{state.conversation.reply}".strip()
        tip = await destination.tip()
        new = tip if merged.tree == onto else await destination.commit(merged.tree, message)
        return e.LandingPlanned(work=whole, old=tip, new=new)
    # The user may have gone on editing while the checks ran.
    changes, conflicts = await destination.plan(work, store, Owner(state.id))
    if conflicts:
        return LandingHeld(f"It conflicts with an edit made meanwhile, in {named(conflicts)}.", work=whole)
    return e.LandingPlanned(work=whole, changes=active.journal.keep(packed(changes)))


async def _try_out(
    active: ActiveSession, destination: Destination, own: Work, merged: Work, held: LandingHeld | None
) -> tuple[LandingHeld | None, Work]:
    """Checks the merged result in the worktree. That stays there only if the agent is to mend it."""
    place, landing, parent = active.place, active.state.work.landing, await destination.parent()
    assert landing
    await worktrees.restore(active)
    stays = False
    try:
        await worktree.rebase(place.cwd, place.env, merged, parent)
        held = held or await _check(active, landing.started.checks)
        stays = bool(held and landing.started.resolve)
    finally:
        if not stays:
            await worktree.rebase(place.cwd, place.env, own, parent)
    return held, await worktree.checked(place.cwd, place.env, merged if stays else own)


async def _check(active: ActiveSession, commands: Sequence[str]) -> LandingHeld | None:
    for command in commands:
        if failed := await checks.run(active, command):
            subject = f"On the merged result, `{one_line(command, 200)}`"
            mend = f"{failed.told(subject, to_model=True)}\nMend the cause, and keep what is there working."
            return LandingHeld(failed.told(subject), mend)
    return None


def _conflict(paths: list[str]) -> LandingHeld:
    return LandingHeld(
        f"It conflicts with what is there now, in {named(paths)}.", _MEND_CONFLICTS.format(named(paths))
    )


async def _plan_undo(
    active: ActiveSession, landing: Landing, destination: Destination, store: Repository
) -> e.LandingPlanned | LandingHeld:
    last = active.state.work.landed_on(landing.started.branch)[-1].planned
    if not last.changes:
        return e.LandingPlanned(work=last.work, old=last.new, new=last.old)
    step = unpacked(await active.journal.blob(last.changes))
    plan = await asyncio.to_thread(planning.plan, store, destination.top, Owner(active.state.id), [step])
    if in_the_way := sorted({*plan.collisions, *plan.missed}):
        return LandingHeld(f"Later edits conflict with taking it back, in {named(in_the_way)}.")
    if files_in(step) and not files_in(plan.changes):
        return LandingHeld("Your files do not have it now, so there is nothing to take back.")
    return e.LandingPlanned(work=last.work, changes=active.journal.keep(packed(plan.changes)))


async def _apply(
    active: ActiveSession, planned: e.LandingPlanned, destination: Destination, store: Repository
) -> None:
    if planned.changes:
        await write_whole(store, destination.top, unpacked(await active.journal.blob(planned.changes)))
    else:
        await destination.move_branch(planned.old, planned.new)
