"""What confined tools may see and change. One table serves the file tools, Linux and macOS."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

Access = Literal["hidden", "read", "write"]
Table = Mapping[Path, Access]
"""The deepest entry above a path decides. Anything else can be read."""

CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".terraform.d"),
    *(".config/gcloud", ".config/gh", ".config/op", ".config/cagent", ".config/git/credentials"),
    *(".config/google-chrome", ".config/chromium", ".mozilla", ".local/share/keyrings", "Library/Keychains"),
    *(".claude", ".claude.json", ".codex", ".gemini", ".cache/huggingface/token", ".vault-token"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".cargo/credentials.toml"),
)
"""Under the user's home."""
# Sockets live in these, and a socket on a read-only mount can still be connected to.
_SHARED = ("/tmp", "/var/tmp", "/run", "/var/run")
_NAMED_BY = ("SEGUE_HOME", "TMPDIR", "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "RAY_AUTH_TOKEN_PATH")


def table(cwd: Path, private: Path, state: Path, env: Mapping[str, str]) -> dict[Path, Access]:
    """`private` is the session's temporary directory, and `state` is Segue's own."""
    homes = {Path(env.get("HOME") or "~").expanduser(), Path.home()}
    temporary = {Path("/tmp"), Path(tempfile.gettempdir())}
    hidden = [
        *map(Path, _SHARED),
        *temporary,
        *(Path(env[name]) for name in _NAMED_BY if os.path.isabs(env.get(name, ""))),
        *(home / name for home in homes for name in CREDENTIALS),
    ]
    cwd = cwd.resolve()
    found: dict[Path, Access] = {path.resolve(): "hidden" for path in hidden if os.path.exists(path)}
    found |= {cwd: "write", **dict(_repository(cwd))}
    for folder in temporary:
        if folder.resolve().is_relative_to(cwd):
            found |= {engine.resolve(): "hidden" for engine in folder.glob("segue-*") if engine.is_dir()}
    return found | {state.resolve(): "hidden", private.resolve(): "write"}


def access(entries: Table, path: Path) -> Access:
    """`path` has its links resolved."""
    return next((entries[each] for each in (path, *path.parents) if each in entries), "read")


def _repository(cwd: Path) -> Iterator[tuple[Path, Access]]:
    """Git runs what hooks and settings name, and the user runs git outside the sandbox."""
    top = next((each for each in (cwd, *cwd.parents) if (each / ".git").exists()), None)
    if top is None:
        return
    git = top / ".git"
    if top != cwd:
        yield top, "read"
    elif git.is_dir() and not git.is_symlink():
        yield git, "write"  # As a mount of its own, it cannot be moved aside and replaced.
        guarded = ("hooks", "config", "config.worktree", "commondir", "modules", "worktrees")
        yield from ((git / name, "read") for name in guarded)
    else:
        yield git.resolve(), "read"
    with suppress(OSError, ValueError):  # A worktree's file names the repository that it belongs to.
        own = top / git.read_text().removeprefix("gitdir:").strip()
        yield (own / (own / "commondir").read_text().strip()).resolve(), "read"
