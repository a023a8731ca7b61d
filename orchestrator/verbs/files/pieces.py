"""Finds the pieces of work that `review` and `land` take: a batch's tasks, or a session and its workers."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import worktree
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line
from orchestrator.model.work import Work
from orchestrator.queries import batch_names
from orchestrator.queries.archive import Archive
from orchestrator.queries.purged_tasks import is_purged
from orchestrator.session.state import State
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run.batch_status import load


class WorkPiece(NamedTuple):
    id: str
    """A task's id, a sub-agent's name, or a session's id."""
    session: str | None
    """None if it has not started, or was purged."""


def pieces_of(archive: Archive, target: str, only: Sequence[str]) -> list[WorkPiece]:
    found = _all_of(archive, target.strip())
    if unknown := [name for name in only if not any(name in piece for piece in found)]:
        known = one_line(", ".join(piece.id for piece in found), 600)
        raise BadInput(f"`{target}` has no piece `{unknown[0]}`.", f"It has: {known}.")
    return [piece for piece in found if not only or not set(only).isdisjoint(piece)]


def _all_of(archive: Archive, target: str) -> list[WorkPiece]:
    if not (batches := batch_names.called(archive, target, exactly=True)):
        try:
            return _of_session(archive, archive.resolve(target))
        except BadInput as error:
            if error.code != "not_found":
                raise
            if not (batches := batch_names.called(archive, target)):
                raise BadInput(
                    f"There is no session or batch `{target}`.", "`segue ls` lists them.", code="not_found"
                ) from None
    if batches[1:]:
        raise BadInput(f"`{target}` matches several batches: {', '.join(batches[:10])}. Give one id.")
    batch = load(archive, batches[0])
    latest = {name: job.sessions[-1] for name, job in batch.jobs.items() if name not in batch.queue}
    return [
        WorkPiece(
            name, latest[name] if name in latest and not is_purged(archive.reader, latest[name]) else None
        )
        for name in batch.jobs
    ]


def _of_session(archive: Archive, session: str) -> list[WorkPiece]:
    """A session in a worktree is one piece. What its own workers did is for it to take in."""
    info = archive.info(session)
    below = [it for _, it in archive.tree(session) if it.worktree or not it.seq]
    workers = [it for it in below if not (it.parent and archive.info(it.parent).cwd != info.cwd)]
    if info.worktree or not workers:
        return [WorkPiece(info.name or session, session)]
    names = [it.name for it in workers]
    return [
        WorkPiece(it.name if it.name and names.count(it.name) == 1 else it.session, it.session)
        for it in workers
    ]


def work_of(connection: Connection, state: State) -> Work:
    """Returns what is in its worktree now."""
    return asyncio.run(worktree.work_in(Path(state.setup.cwd), connection.env, state.work.latest))


def ignored_in(connection: Connection, state: State) -> list[str]:
    """Returns the files in its worktree that git ignores, and that are neither copies nor caches."""
    if not state.in_worktree:
        return []
    return asyncio.run(worktree.ignored_output(Path(state.setup.cwd), connection.env, Path(state.came_from)))
