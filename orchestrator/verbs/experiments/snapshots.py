"""Finds the files that trials start with: a directory as it is now, or as a session had it at an event."""

import os
import time
from pathlib import Path

from orchestrator.batch.state import Batch
from orchestrator.files import git_folders
from orchestrator.files.checkpoints import take
from orchestrator.files.listings import Checkpoint, FolderListing
from orchestrator.files.repository import Owner, Pruned, Repository
from orchestrator.model.errors import BadInput
from orchestrator.model.trial import Snapshot
from orchestrator.queries.changes import SessionSteps, checkpoint_near
from orchestrator.session.evolve.files import mark_at
from orchestrator.session.state import State
from orchestrator.system.git_root import git_root
from orchestrator.system.home import checkpoints
from orchestrator.verbs.connection import Connection

_MOST_SHARED = 200


class Snapshots:
    """A batch keeps the snapshot of a directory that it began with, so that all its trials are alike."""

    def __init__(self, connection: Connection, batch: Batch, afresh: bool) -> None:
        self._connection, self._batch = connection, batch.id
        trials = (job.task.trial for job in batch.jobs.values() if job.task.trial and not afresh)
        self._earlier = {it.files.store: it.files.commit for it in trials if it.files.of_today}
        self._today: dict[str, Snapshot] = {}
        self._listings: dict[str, FolderListing] = {}
        self.changed: set[str] = set()
        """The files that differ from those that the batch began with."""

    def listing(self, store: str, commit: str) -> FolderListing:
        if commit not in self._listings:
            repository = self._repository(store)
            try:
                with repository.reading() as read:
                    checkpoint = Checkpoint(repository, read, commit)
                    self._listings[commit] = checkpoint.everything()
            except (Pruned, OSError):
                remedy = "--redo starts again from today's files." * (commit in self._earlier.values())
                raise BadInput(f"The checkpoint of {store} that the trials need is gone.", remedy) from None
            if checkpoint.notes.partial:
                raise BadInput(f"Trials need a copy of the files, and {checkpoint.notes.partial}.")
        return self._listings[commit]

    def _repository(self, store: str) -> Repository:
        return Repository.of(checkpoints(self._connection.home), store)

    def today(self, directory: str) -> Snapshot:
        directory = os.path.realpath(directory)
        if directory not in self._today:
            if not os.path.isdir(directory):
                raise BadInput(f"{directory} is gone, and no checkpoint shows what was in it.")
            repository, owner = self._repository(directory), Owner(self._batch)
            now = take(repository, Path(directory), owner, env=self._connection.env).commit
            first = self._earlier.get(directory, now)
            old, new = (
                {(path, it.object) for path, it in self.listing(directory, commit).items() if not it.folder}
                for commit in (first, now)
            )
            paths = {path for path, content in old ^ new if content and ".git" not in path.split("/")}
            self.changed |= {os.path.join(directory, path) for path in paths}
            self._today[directory] = self._of(directory, first).model_copy(update={"of_today": True})
        return self._today[directory]

    def recorded(self, work: SessionSteps, state: State) -> Snapshot:
        """`state` is that of the first session of `work`, at the event."""
        trial, commit = state.setup.trial, checkpoint_near(work, state.seq, state.updated, time.time())
        ahead = work._replace(taken_back=set()).after(state.seq, state.updated)
        if ahead and (past := [it for it in work.steps if it.ended <= state.updated]):
            # What the user changed by hand between two steps is there from the message that followed it.
            asked = state.turn and mark_at(state, state.turn.began).at > past[-1].ended
            rewound = any(past[-1].ended < it < ahead[0].began for it in work.family[0].files.rewound_at)
            if not (rewound or past[-1].after.problem or ahead[0].after.problem):
                commit = ahead[0].before.commit if asked else past[-1].after.commit
        if trial and not work.after(0, 0):
            return trial.files
        if commit is None and work.steps:  # The user may have changed the files since, or mended the fault.
            rewound = any(at > work.steps[-1].ended for each in work.family for at in each.files.rewound_at)
            commit = None if rewound else work.steps[-1].after.commit
        if not commit:
            return self.today(work.directory)
        if trial:
            self.listing(work.directory, commit)
            return trial.files.model_copy(
                update={"store": work.directory, "commit": commit, "of_today": False}
            )
        last = work.family[0]
        project = git_root(Path(last.came_from)) if last.in_worktree else None
        return self._of(work.directory, commit).model_copy(update={"project": str(project or "")})

    def _of(self, origin: str, commit: str) -> Snapshot:
        omitted = ((path, it.omission) for path, it in self.listing(origin, commit).items())
        shared = [
            path.rstrip("/")
            for path, it in omitted
            if it and it.omitted in ("large", "dependencies") and ".git" not in path.split("/")
        ]
        git = git_folders.find(Path(origin)) if os.path.isdir(origin) else None
        if git and git.top == Path(self._connection.env.get("HOME", "/")) != Path(origin):
            git = None  # A repository of dotfiles is not this project's.
        return Snapshot(
            origin=origin,
            store=origin,
            commit=commit,
            shared=tuple(sorted(shared, key=len)[:_MOST_SHARED]),
            inner=os.path.relpath(origin, git.top) if git and git.top != Path(origin) else "",
            objects=str(git.common / "objects") if git else "",
        )
