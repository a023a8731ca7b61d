"""Runs the git guard's last sweep, and removes git's locks, if Segue is killed while a command runs."""

import os
import pickle
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.files.sandbox import git_locks, notices
from orchestrator.files.sandbox.git_guard import GitGuard, Snapshot
from orchestrator.system.engine_files import write_private

_PREFIX = "git-guard-"
# The pipe closes without a line only if this process dies. The pause lets the command be killed first.
_WATCHDOG = 'exec 3<&0; { read -r _ <&3 || { sleep 0.5; exec "$@"; }; } >/dev/null 2>&1 &'


@contextmanager
def sweep_if_killed(scratch: Path, guard: GitGuard, before: Snapshot) -> Iterator[None]:
    """Saves the snapshot in `scratch`, which the sandbox must hide, and starts a watchdog for it."""
    file = scratch / f"{_PREFIX}{secrets.token_hex(4)}"
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(file, pickle.dumps((guard.cwd, before)))
    line = ["/bin/sh", "-c", _WATCHDOG, "sh", sys.executable, "-m", __name__, str(file)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, cwd="/", start_new_session=True) as watchdog:
        try:
            yield
        finally:
            file.unlink(missing_ok=True)
            watchdog.communicate(b"\n")


def recover(scratch: Path) -> None:
    """Does the sweeps that the watchdog could not do either, as after a power cut."""
    for file in scratch.glob(f"{_PREFIX}*"):
        _sweep(file)


def _sweep(file: Path) -> None:
    # A power cut can tear the file, and another version of Segue may have written it.
    with suppress(OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError):
        cwd, before = pickle.loads(file.read_bytes())
        guard = GitGuard(cwd, os.environ)
        guard.sweep(before, file.parent, last=True)
        writable = (folder for folder in guard.repositories() if folder not in before.sealed)
        notices.add(file.parent, git_locks.sweep(writable, before.began, before.table))
    file.unlink(missing_ok=True)


if __name__ == "__main__":
    _sweep(Path(sys.argv[1]))
