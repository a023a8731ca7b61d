"""Records when a session's processes last ran, so that later edits are not taken for the agent's."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files.checkpoints import take
from orchestrator.files.comparison import compare
from orchestrator.files.disk import Disk
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import Change, Changes
from orchestrator.session.files_state import Step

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


def since_the_watch_began(
    repository: Repository, watch: Step, owner: Owner, running: bool, env: Mapping[str, str]
) -> tuple[str, dict[str, Change]]:
    """Returns a new checkpoint, and what changed while background jobs ran. `running` if they still do."""
    directory, pulse = Path(watch.before.directory), Pulse(repository, watch.session)
    final = "" if running else pulse.final_commit
    commit = final or take(repository, directory, owner, (), env).commit
    changes = compare(repository, directory, owner, (watch.before.commit, commit), watch.began, env=env)
    later = set() if running or final else pulse.changed_later(directory, changes)
    return commit, {path: change for path, change in changes.items() if path not in later}
