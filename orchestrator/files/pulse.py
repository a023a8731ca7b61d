"""Records when a session's processes last ran, so that later edits are not taken for the agent's."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files.checkpoints import take
from orchestrator.files.comparison import compare, only
from orchestrator.files.disk import Disk
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import Changes
from orchestrator.session.files_state import Step
from orchestrator.session.outcomes import CheckpointsCompared

_GRACE_SECONDS = 0.5
"""Seconds after the last heartbeat in which a tool may still have run."""


class Pulse:
    """A file that is touched while tools or jobs run. Once the jobs have ended, it names a checkpoint."""

    def __init__(self, repository: Repository, session: str) -> None:
        self._file = repository.pulse(session)

    def beat(self) -> None:
        with suppress(OSError):
            os.close(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))

    def stop(self, commit: str) -> None:
        self._file.write_text(commit)

    @property
    def final_commit(self) -> str:
        return self._file.read_text() if self._file.exists() else ""

    def changed_later(self, directory: Path, changes: Changes) -> set[str]:
        if not self._file.exists():
            return set()
        disk, last = Disk(directory), self._file.stat().st_mtime + _GRACE_SECONDS
        files = (path for path, change in changes.items() if path[-1] != "/" and change.old != change.new)
        return {path for path in files if (status := disk.status(path)) and status.st_ctime > last}


def changes_since(
    repository: Repository, step: Step, owner: Owner, env: Mapping[str, str], attended: bool, now: str = ""
) -> CheckpointsCompared:
    """Takes the checkpoint that ends a step, and compares it with the first.

    `attended` means that the step's processes still run, or have only just ended. Otherwise the pulse says
    when they did. `now` is a checkpoint that was just taken, if there is one.
    """
    before, pulse = step.before, Pulse(repository, step.session)
    directory = Path(before.directory)
    final = pulse.final_commit if before.background and not attended else ""
    commit, partial = final or now, ""
    if not commit:
        commit, partial, _ = take(repository, directory, owner, before.named, env)
    changes = compare(repository, directory, owner, (before.commit, commit), step.began, before.sealed, env)
    if before.exact:  # Whatever else changed meanwhile is someone else's work.
        changes = only(changes, before.named)
    # A file that changed after the step's processes had ended is not the step's work.
    later = set() if attended or final else pulse.changed_later(directory, changes)
    own = {path: change for path, change in changes.items() if path not in later}
    if before.background:
        return CheckpointsCompared(commit, own, [], before.problem)
    linked = [f"the other hard links to {path}" for path in _linked_elsewhere(directory, own)]
    unknown = f"{partial}, so the files that the last command made are not known."
    problem = before.problem or (unknown if partial and not before.exact else "")
    return CheckpointsCompared(commit, own, [*sorted(later), *linked], problem)


def _linked_elsewhere(directory: Path, changes: Changes) -> list[str]:
    """Returns the modified files that also have a name which no change covers, and so no rewind."""
    disk = Disk(directory)
    files = {
        path: status
        for path, it in changes.items()
        if it.new and it.new.regular and it.old != it.new and (status := disk.status(path))
    }
    names = Counter(status.st_ino for status in files.values())
    return [path for path, it in files.items() if changes[path].old and it.st_nlink > names[it.st_ino]]
