"""Asks a project's git which files it ignores or does not track."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

_SECONDS = 3
_FAILURES = (OSError, subprocess.SubprocessError)


def _ask(folder: Path, *arguments: str) -> bytes:
    """Runs git, but no program that the repository names."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    env = kept | {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    line = ["git", "-c", "core.fsmonitor=false", *arguments]
    done = subprocess.run(line, cwd=folder, env=env, input=b"", capture_output=True, timeout=_SECONDS)
    if done.returncode not in (0, 1):
        raise subprocess.SubprocessError
    return done.stdout


def ignored(top: Path, paths: Collection[str]) -> list[str]:
    return untracked(top, paths, "--ignored", "--exclude-standard")


def untracked(top: Path, paths: Collection[str], *options: str) -> list[str]:
    """Returns the paths that git does not track, or all if it cannot say."""
    try:
        said = _ask(top, "ls-files", "-z", "--others", *options, "--", *paths) if paths else b""
    except _FAILURES:
        return [*paths]
    return [os.path.join(top, os.fsdecode(name)) for name in said.split(b"\0") if name]
