"""Detects whether an agent's tool started this process, so that an agent cannot approve its own calls.

This stops obvious attempts. A determined agent can evade it unless it runs in the sandbox.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

MARK = "SEGUE_TOOL_OF"
"""Holds the session's id in the environment of its tools' processes."""
JOB_BEGAN = "SEGUE_JOB_BEGAN"
"""Holds the time at which a background job began, in the environment of its processes."""


def in_job(session: str, span: tuple[float, float], env: Mapping[str, str]) -> bool:
    """Whether a process with this environment belongs to a job that the session began within `span`."""
    with suppress(KeyError, ValueError):
        return env[MARK] == session and span[0] < float(env[JOB_BEGAN]) < span[1]
    return False


def sessions_behind(env: Mapping[str, str]) -> set[str]:
    """Returns the calling sessions. A command can unset the variable, so Linux checks its relatives too."""
    found = {env.get(MARK, "")}
    for process in _relatives():
        with suppress(OSError):
            entries = (entry.partition(b"=") for entry in (process / "environ").read_bytes().split(b"\0"))
            found |= {os.fsdecode(value) for name, _, value in entries if name == MARK.encode()}
    return found - {""}


def _relatives() -> Iterator[Path]:
    """Yields this process, its ancestors, and the shells in their sessions, which include the guards."""
    table: dict[str, tuple[str, str, bool]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            name, _, rest = (process / "stat").read_bytes().rpartition(b")")
            _, parent, _, session = rest.decode().split()[:4]
            table[process.name] = parent, session, name.endswith(b"(sh")
    line, pid = set(), str(os.getpid())
    while pid in table and pid not in line:
        line.add(pid)
        pid = table[pid][0]
    sessions = {table[pid][1] for pid in line}
    for pid, (_, session, shell) in table.items():
        if pid in line or (shell and session in sessions):
            yield Path("/proc", pid)
