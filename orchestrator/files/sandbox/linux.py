"""Builds the bubblewrap command line that runs a program in the sandbox on Linux."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.files.sandbox.access import Table, access

REMEDY = (
    "Install bubblewrap, and let it make user namespaces (on Ubuntu 24.04, with an AppArmor profile). "
    "Or run with --no-sandbox."
)

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)


def joining(nsenter: str, holder: int) -> list[str]:
    """Returns the prefix that runs `command` in the session's network namespace."""
    return [nsenter, f"--target={holder}", "--user", "--net", "--preserve-credentials", "--"]


def command(
    bwrap: str, argv: Sequence[str], cwd: Path, entries: Table, shown: Mapping[Path, Path]
) -> list[str]:
    """Returns the command line. `shown` has what to mount over real paths. Such a file is read-only."""
    options, sealed = list[str](), list[str]()
    for path in sorted({*entries, *shown}, key=lambda each: len(each.parts)):
        name, kind = str(path), entries.get(path)
        if path in shown:
            options += ["--bind" if shown[path].is_dir() else "--ro-bind", str(shown[path]), name]
        elif kind != "hidden":
            # A database's journal comes and goes.
            options += ["--bind" if kind == "write" else "--ro-bind-try", name, name] if path.exists() else []
        elif path.is_dir():
            options += ["--tmpfs", name]
            sealed += ["--remount-ro", name]
        elif path.exists() and _in_sight(entries, shown, path.parent):
            options += ["--ro-bind", os.devnull, name]
    for socket in _sockets():
        if _in_sight(entries, shown, socket) and not socket.is_relative_to("/dev"):
            options += ["--ro-bind", os.devnull, str(socket)]
    return [bwrap, *_ISOLATION, *options, *sealed, "--chdir", str(cwd), "--", *argv]


def _in_sight(entries: Table, shown: Mapping[Path, Path], path: Path) -> bool:
    return access({**entries, **dict.fromkeys(shown, "hidden")}, path) != "hidden"


def _sockets() -> set[Path]:
    """Lists the user's Unix sockets, which a read-only mount does not protect."""
    found = set()
    with suppress(OSError):
        for line in Path("/proc/net/unix").read_bytes().splitlines():
            if (name := os.fsdecode(line.split(None, 7)[-1])).startswith("/"):
                found.add(name)
    return {Path(name).resolve() for name in found if os.access(name, os.W_OK) and Path(name).is_socket()}
