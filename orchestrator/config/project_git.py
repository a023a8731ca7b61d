"""Asks a project's git which files it ignores, and which values are already in its commits."""

import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_SECONDS = 3
_FAILURES = (OSError, subprocess.SubprocessError)


def _ask(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Runs git, but no program that the repository names."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    env = kept | {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    line = ["git", "-c", "core.fsmonitor=false", *arguments]
    done = subprocess.run(line, cwd=folder, env=env, input=stdin, capture_output=True, timeout=_SECONDS)
    if done.returncode not in (0, 1):
        raise subprocess.SubprocessError
    return done.stdout


def ignored(top: Path, paths: Collection[str]) -> list[str]:
    """Returns the paths that git ignores, or all if it cannot say."""
    try:
        said = _ask(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *paths)
    except _FAILURES:
        return [*paths]
    return [os.path.join(top, os.fsdecode(name)) for name in said.split(b"\0") if name]


def committed_lines(top: Path, values: Collection[str], before: float) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each line that has one of the values, in the last commit before a time."""
    wanted = "\n".join(it for it in values if it.isprintable()).encode()
    with suppress(*_FAILURES):
        commit = _ask(top, "rev-list", "-1", f"--before=@{int(before)} +0000", "HEAD", "--").decode().strip()
        search = ("grep", "-IFwz", "--no-color", "--no-line-number", "--no-column", "-f", "-", commit, "--")
        for row in _ask(top, *search, stdin=wanted).split(b"\n") if commit and wanted else ():
            path, _, line = row.decode(errors="replace").partition("\0")
            yield path.partition(":")[2], line
