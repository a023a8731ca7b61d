"""These functions describe to the user what a rewind would do, or what it did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from eventstore.codec import unpack
from orchestrator.files import planning
from orchestrator.files.databases import base_of
from orchestrator.files.git_restore import moves
from orchestrator.files.repository import Owner
from orchestrator.model.changes import Changes, Miss, files_in, unpacked
from orchestrator.model.errors import Remedy, SegueError
from orchestrator.model.text import visible
from orchestrator.queries.changes import SessionSteps
from orchestrator.session import events as e
from orchestrator.session import rewinding
from orchestrator.session.evolve.files import forgotten_by
from orchestrator.session.fold import decode
from orchestrator.system.tool_processes import in_job
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import ChangedFile, as_text, changed_files, repository_of

_MISS_REASONS: dict[Miss, str] = {
    "lost": "Not restored, since no checkpoint holds them",
    "dependencies": "Not taken back, since a package manager or a build makes them",
    "only_copy": "Kept, since they may hold the only copy of something that no checkpoint has",
    "blocked": "Not restored, since something that must be kept is in their place",
    "changed": "Kept, since they have changed again",
    "in_use": "Kept, since a running program has them open",
    "database": "Kept, since only a part of each of these databases could go back, which would corrupt it",
    "other_session": "Kept, since they may be the work of another session or worktree",
    "background": "Kept, since they changed while only a background job ran, and may be yours",
}
FORCEABLE = ("changed", "other_session", "background")


@dataclass(frozen=True)
class MissedFile:
    path: str
    reason: Miss


@dataclass(frozen=True)
class RewindReport:
    session: str
    to: int
    """The event after which everything was undone."""
    conversation: bool
    files: list[ChangedFile] = field(default_factory=list)
    """The files that the rewind changes, and how."""
    collisions: list[str] = field(default_factory=list)
    """Files in which it overwrites later edits. Without force, only a dry run has any."""
    left: list[str] = field(default_factory=list)
    """Files that could not be written or changed again meanwhile, and refs whose commits are gone."""
    not_covered: list[str] = field(default_factory=list)
    missed: list[MissedFile] = field(default_factory=list)
    """Every path that was not restored."""
    unsure: list[str] = field(default_factory=list)
    """The `files` that changed during a shell command, perhaps by a person. `.git` stands for `git`."""
    git: list[str] = field(default_factory=list)
    """What it does to branches, tags, the stash and whole repositories."""


class RewindOrder(NamedTuple):
    """The event that starts a rewind, with its blobs and what the report needs to know about it."""

    started: e.RewindStarted
    blobs: Mapping[str, bytes] = {}
    gaps: Sequence[str] = ()
    missed: Mapping[str, Miss] = {}
    by_commands: frozenset[str] = frozenset()


def _described(
    found: RewindReport, order: RewindOrder, changes: Changes, missed: Mapping[str, Miss], done: bool = True
) -> RewindReport:
    # A file that the rewind removes, or a journal that goes back with its database, is not also kept.
    settled = {path for path, it in changes.items() if it.new is None or base_of(path) != path}
    missed = dict(sorted({**{k: v for k, v in order.missed.items() if k not in settled}, **missed}.items()))
    first = f" To take them back too, {'undo this rewind and ' * done}"
    advice = dict.fromkeys(FORCEABLE, f"{first}force it. `--keep PATH` spares one.") | {
        "in_use": f"{first}stop that program, then rewind again, with force if closing changed them. "
        "A rewind stops the background jobs of the turns that it takes back, and `segue down` stops them all."
    }
    lines = [
        f"{words}: {rewinding.named(paths)}.{advice.get(why, '')}"
        for why, words in _MISS_REASONS.items()
        if (paths := [path for path, reason in missed.items() if reason == why])
    ]
    git = list(map(visible, moves(changes)))
    by_commands = bool(git and order.by_commands)
    return replace(
        found,
        files=changed_files(changes),
        missed=[MissedFile(as_text(path), why) for path, why in missed.items()],
        unsure=[as_text(path) for path in files_in(changes) if path in order.by_commands]
        + [".git"] * by_commands,
        git=git,
        not_covered=[*lines, *order.gaps],
    )


def preview(connection: Connection, work: SessionSteps, order: RewindOrder) -> RewindReport:
    started, state, reader = order.started, work.family[0], connection.archive.reader
    found = RewindReport(state.id, started.to, started.conversation)
    if not started.changes:
        return _described(found, order, {}, {}, done=False)
    steps = [unpacked(order.blobs.get(name) or reader.blob(name)) for name in started.changes]
    owner = Owner(state.id, state.files.turn)
    stopped = partial(in_job, state.id, span) if (span := forgotten_by(state, started)) else None
    repository = repository_of(connection, work)
    plan = planning.plan(repository, Path(work.directory), owner, steps, started.force, stopped)
    found = replace(found, collisions=[*map(visible, plan.collisions)])
    return _described(found, order, plan.changes, plan.missed, done=False)


def wait_for_report(connection: Connection, session: str, after: int, order: RewindOrder) -> RewindReport:
    reader = connection.archive.reader

    def look() -> RewindReport | None:
        plan = None
        for event in map(decode, reader.events(session, after)):
            match event:
                case e.RewindPlanned():
                    plan = event
                case e.RewindFailed(reason=reason, collisions=()):
                    raise SegueError(reason)
                case e.RewindFailed(reason=reason):
                    raise SegueError(reason, Remedy("force_rewind"), code="conflict")
                case e.Rewound():
                    done = RewindReport(session, event.to, event.conversation, left=[*event.left])
                    if plan is None:
                        return _described(done, order, {}, {})
                    changes = unpacked(reader.blob(plan.changes))
                    changes = {path: it for path, it in changes.items() if path not in event.left}
                    missed = unpack(reader.blob(plan.missed)) if plan.missed else {}
                    return _described(replace(done, collisions=[*plan.collisions]), order, changes, missed)
        connection.require_progress(session)
        return None

    with connection.link.watch([session]) as watch:
        return connection.until(watch, session, look)
