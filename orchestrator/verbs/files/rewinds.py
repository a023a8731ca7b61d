"""The `Rewind` verb undoes a session's latest turns: its file changes, its conversation or both."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.files import omitted_folders
from orchestrator.files.comparison import predates
from orchestrator.files.databases import INDEX, base_of
from orchestrator.files.git_restore import made_or_removed, moves, pruned_since
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Repository
from orchestrator.model.changes import FOLDER, REBUILT, Change, Changes, Miss, files_in, is_under, packed
from orchestrator.model.errors import BadInput, Remedy, SegueError
from orchestrator.model.items import blob_name
from orchestrator.model.text import visible
from orchestrator.queries.changes import SessionSteps, net_changes, not_covered, session_steps
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session import rewinding
from orchestrator.session.files_state import Step
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.files.changes import from_directory, repository_of, time_of
from orchestrator.verbs.files.rewind_report import (
    FORCEABLE,
    RewindOrder,
    RewindReport,
    preview,
    wait_for_report,
)
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.verb import SessionWrite


class Rewind(SessionWrite, access="run"):
    """Undoes the last turn, unless `turns` or `to` goes further back."""

    turns: Allowed[int | None] = None
    to: Allowed[int | None] = None
    files: Allowed[bool] = True
    conversation: Allowed[bool] = True
    dry_run: Allowed[bool] = False
    force: bool = False
    undo: Allowed[bool] = False
    """Undo the last rewind instead."""
    keep: Allowed[tuple[str, ...]] = ()
    """Files and folders to leave as they are. `.git` stands for the repository, wherever that is."""
    here: Allowed[str] = ""
    """The caller's directory, from which `from_directory` resolves the paths in `keep`."""

    def handle(self, connection: Connection) -> RewindReport:
        if self.turns is not None and self.to is not None:
            raise BadInput("Give a number of turns or an event, and not both.")
        if not (self.files or self.conversation):
            raise BadInput("That leaves out both the files and the conversation.")
        choices = self.turns, self.to, self.files, self.conversation, self.keep
        if self.undo and choices != (None, None, True, True, ()):
            raise BadInput("An undo reverses the whole of the last rewind, and takes no other options.")
        session = connection.archive.resolve(self.session)
        sent = connection.named(command(session, c.Rewind(rewind=e.RewindStarted(to=0), seen=0)))
        if connection.repeated and (outcome := connection.outcome(sent)):
            return wait_for_report(connection, session, outcome["after"], RewindOrder(e.RewindStarted(to=0)))
        work = session_steps(connection.archive, session)
        state = work.family[0]
        for each in work.family:
            if each is state or (self.files and each.setup.cwd == state.setup.cwd):
                rewinding.require_idle(each)
        order = (
            RewindOrder(rewinding.undo_of(state, self.force)) if self.undo else self._order(connection, work)
        )
        if self.dry_run:
            return preview(connection, work, order)
        sent = command(session, c.Rewind(rewind=order.started, seen=state.seq))._replace(id=sent.id)
        with connection.link.watch([session]) as watch:
            connection.post([sent], fallback_env=connection.env, blobs=order.blobs)
            outcome = connection.until(watch, session, lambda: connection.outcome(sent))
        try:
            return wait_for_report(connection, session, outcome["after"], order)
        except SegueError as error:
            if error.remedy == Remedy("force_rewind"):
                would = preview(connection, work, order)
                forceable = (each.path for each in would.missed if each.reason in FORCEABLE)
                if more := [path for path in forceable if path not in would.collisions]:
                    error.reason += f" Forced, it would take these back too: {rewinding.named(more)}."
            raise

    def _order(self, connection: Connection, work: SessionSteps) -> RewindOrder:
        state = work.family[0]
        to = self.to
        if to is None:
            to = rewinding.point_before(state, 1 if self.turns is None else self.turns)
        safe = rewinding.safe_point_for(state, to)
        to = safe if self.conversation else to
        at = time_of(connection, work, to + 1 if self.to is None else to)
        recorded = [step for step in work.after(to, at) if step.after.changes]
        if not self.files:
            paths = sorted({path for step in recorded for path in step.after.paths})
            return RewindOrder(e.RewindStarted(to=to, kept=tuple(paths[: rewinding.PATHS_NAMED])))
        steps, missed, in_git = self._steps(connection, work, to, at)
        repository, directory = repository_of(connection, work), Path(work.directory)
        if steps and not directory.is_dir() and not _left_nothing(repository, steps[-1][0]):
            raise BadInput(
                f"The session worked in {work.directory}, which is not there any more.",
                "Move the folder back, or rewind only the conversation.",
            )
        missed |= omitted_folders.changed_during(repository, work.after(to, at))
        kept = self._kept(connection, work, steps)
        steps = [(step, {path: it for path, it in part.items() if path not in kept}) for step, part in steps]
        blobs = [
            packed({**pruned_since(repository, directory, step.before.commit, part), **part})
            for step, part in steps
            if part
        ]
        started = e.RewindStarted(
            to=to,
            conversation=self.conversation,
            steps=tuple(step.ref for step in recorded),
            changes=tuple(map(blob_name, blobs)),
            kept=tuple(map(visible, [*files_in(kept), *missed][: rewinding.PATHS_NAMED])),
            force=self.force,
        )
        by_commands = frozenset(path for step, part in steps if not step.before.exact for path in part)
        gaps = not_covered(work, to, at)
        if in_git:
            gaps.append(f"Kept in git, since only a background job ran meanwhile: {rewinding.named(in_git)}.")
        return RewindOrder(started, {blob_name(it): it for it in blobs}, gaps, missed, by_commands)

    def _steps(
        self, connection: Connection, work: SessionSteps, to: int, at: float
    ) -> tuple[list[tuple[Step, Changes]], dict[str, Miss], list[str]]:
        """Returns the changes to undo, and the paths and git changes to keep, as perhaps someone else's."""
        found = net_changes(connection.archive, work, to, at, connection.env)
        steps, missed = list[tuple[Step, Changes]](), dict[str, Miss]()
        if self.force:
            found.steps.extend(found.disputed)
            found.steps.sort(key=lambda each: each[0].ended)
        else:
            for _, part in found.disputed:
                refs = [path for path, it in part.items() if moves({path: it})]
                missed |= dict.fromkeys([*files_in(part), *refs], "other_session")
        in_git = list[str]()
        for step, changes in found.steps:
            if step.idle:
                safe, doubtful, names = _split_background(changes, step.ref in found.refs_moved)
                in_git += moves({path: changes[path] for path in sorted(changes.keys() - safe - doubtful)})
                missed |= {} if self.force else dict.fromkeys(names, "background")
                changes = {path: changes[path] for path in sorted(safe | doubtful if self.force else safe)}
            steps.append((step, _as_planned(step, changes, Path(work.directory))))
        return steps, missed, [*dict.fromkeys(in_git)]

    def _kept(
        self, connection: Connection, work: SessionSteps, steps: Sequence[tuple[Step, Changes]]
    ) -> Changes:
        changes, kept = {path: it for _, part in steps for path, it in part.items()}, dict[str, Change]()
        for given in self.keep:
            wanted = from_directory(connection, work, self.here, given)
            in_git = os.path.normpath(given) == ".git"
            found = {
                path: change
                for path, change in changes.items()
                if wanted == "."
                or is_under(base_of(path), base_of(wanted))
                or (in_git and path.startswith((".git/", "../")))
            }
            if not (found or in_git):
                raise BadInput(f"This rewind does not change {given}.", Remedy("check_option", "keep"))
            kept |= found
        return kept


def _left_nothing(repository: Repository, step: Step) -> bool:
    """Whether the step itself may have removed the directory."""
    if not step.after.commit:
        return False
    with repository.reading() as read:
        after = Checkpoint(repository, read, step.after.commit)
        return not (after.notes.partial or after.everything())


def _split_background(changes: Changes, refs_moved: bool) -> tuple[set[str], set[str], list[str]]:
    """Sorts what changed while only jobs ran, which may be the user's work.

    Returns the paths that are safe to take back, those that only force takes back, and the names by which
    the user is told of the latter. All others stay, such as a new branch.
    """
    # Restoring a deleted file is harmless, unless a switch of branches deleted it.
    gone = {path for path, it in changes.items() if it.new is None and (it.ignored or not refs_moved)}
    safe = {path for path in gone if base_of(path) == path or base_of(path) in gone}
    files = [path for path in files_in(changes) if path not in safe]
    made = tuple(it for it, kind in made_or_removed(changes).items() if kind == "added")
    folders = {f"{parent}/" for path in (*files, *made) for parent in Path(path).parents}
    doubtful = {
        path
        for path, it in changes.items()
        if path.startswith(made) or (not it.repository and (path[-1] != "/" or it.omitted or path in folders))
    }
    names = [path for path in files if changes[path].omitted not in REBUILT]
    names = [it for it in names if not (it.endswith(INDEX) and base_of(it) in changes)]
    return safe, doubtful, [*names, *made]


def _as_planned(step: Step, changes: Changes, directory: Path) -> Changes:
    if step.before.exact:  # A file tool's write is deliberate, even if git ignores the file.
        return {path: change._replace(ignored=False) for path, change in changes.items()}
    if step.before.format < 3:  # It did not record whether a new file had only been moved.
        return {
            path: it._replace(
                foreign=not it.old and it.new != FOLDER and predates(directory / path, step.began)
            )
            for path, it in changes.items()
        }
    return changes
