"""Builds the table of paths that sandboxed tools may read or write, for file tools, Linux and macOS alike."""

import os
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal

from orchestrator.config import shell_files
from orchestrator.files import git_folders
from orchestrator.model import credentials

PathAccess = Literal["hidden", "read", "write"]
Table = Mapping[Path, PathAccess]
"""The deepest entry above a path decides its access. A path with no entry can be read."""

MAX_MOUNTS = 250
# Sockets live in these, and a socket on a read-only mount can still be connected to.
_SHARED = ("/tmp", "/var/tmp", "/run", "/var/run")
_NAMED_BY = ("SEGUE_HOME", "TMPDIR", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "RAY_AUTH_TOKEN_PATH")


def home_of(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or "~").expanduser().resolve()


def table(
    cwd: Path,
    state: Path,
    env: Mapping[str, str],
    writable: Collection[Path],
    read_only: Collection[Path],
    readable: Collection[Path] = (),
    withheld: Collection[Path] = (),
) -> dict[Path, PathAccess]:
    """Builds the table. `state` is Segue's own directory, and `read_only` narrows what is writable.

    `readable` are shown although they are in a hidden folder. `withheld` are hidden too.
    """
    temporary = {Path("/tmp"), Path(tempfile.gettempdir())}
    project = git.top if (git := git_folders.find(cwd)) and git.top != home_of(env) else cwd
    hidden = [
        *map(Path, _SHARED),
        *temporary,
        *(Path(env[name]) for name in _NAMED_BY if os.path.isabs(env.get(name, ""))),
        *(home / name for home in {home_of(env), Path.home()} for name in credentials.FOLDERS),
        *shell_files.history_files(env),
        # In a repository of dotfiles, these are the work.
        *(it for it in shell_files.start_up_files(env) if not it.resolve().is_relative_to(project)),
    ]
    found: dict[Path, PathAccess] = {path.resolve(): "hidden" for path in hidden if os.path.exists(path)}
    found |= {path: "read" for path in readable if path not in found}
    found |= {path: "hidden" for path in withheld if os.path.exists(path)}
    found |= {cwd: "write", **dict(_repository(cwd))}
    for folder in temporary:
        if folder.resolve().is_relative_to(cwd):
            found |= {engine.resolve(): "hidden" for engine in folder.glob("segue-*") if engine.is_dir()}
    found |= dict.fromkeys(writable, "write")
    found[state.resolve()] = "hidden"
    return found | {path: "read" for path in _few(read_only) if access(found, path) == "write"}


def access(entries: Table, path: Path) -> PathAccess:
    """Looks up a path whose links are resolved."""
    return next((entries[each] for each in (path, *path.parents) if each in entries), "read")


def narrowed(entries: Table, folders: Collection[Path]) -> dict[Path, PathAccess]:
    """Returns the table with these folders, and everything in them, read-only."""
    inside = [path for path in entries if any(map(path.is_relative_to, folders))]
    return {**entries, **{it: "read" for it in (*_few(folders), *inside) if access(entries, it) == "write"}}


def as_spelled_in(entries: Table, path: Path) -> Path:
    """Respells a path as the table does, since `.GIT/hooks` is `.git/hooks` where case is ignored."""
    limits = {str(each).casefold(): each for each, kind in entries.items() if kind != "write"}
    for each in (path, *path.parents):
        if each in entries:
            break
        if known := limits.get(str(each).casefold()):
            return known / path.relative_to(each)
    return path


def _repository(cwd: Path) -> Iterator[tuple[Path, PathAccess]]:
    """Makes the git folder writable wherever it is. `git_guard` names the parts that stay read-only."""
    if not (git := git_folders.find(cwd)):
        return
    if git.top != cwd:
        yield git.top, "read"
    if (git.top / ".git").is_file():
        yield git.top / ".git", "read"
    yield git.common, "write"  # As a mount of its own, it cannot be moved aside and replaced.
    if git.own == git.common:
        others = git.elsewhere(cwd)
        yield from ((each, "read") for each in (others if len(others) < 20 else [git.common / "worktrees"]))
    else:
        yield from ((git.common / name, "read") for name in ("worktrees", "modules", "HEAD", "index"))
        yield git.own, "write"


def _few(paths: Collection[Path]) -> set[Path]:
    """Replaces paths by their parent folders until there are few enough to mount."""
    found = set(paths)
    while len(found) > MAX_MOUNTS:
        [(parent, count)] = Counter(path.parent for path in found).most_common(1)
        if count == 1:
            deepest = max(len(path.parts) for path in found)
            found = {path.parent if len(path.parts) == deepest else path for path in found}
        else:
            found = {parent, *(path for path in found if parent not in path.parents)}
    return found
