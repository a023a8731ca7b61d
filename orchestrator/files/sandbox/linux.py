"""The command line that confines a program on Linux, with bubblewrap."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.files.sandbox.access import Table, access

PROGRAM = "bwrap"
REMEDY = (
    "Install bubblewrap, and let it make user namespaces (on Ubuntu 24.04, with an AppArmor profile). "
    "Or run without the sandbox."
)
PROXY_PORT = 3128

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
# A file that is not there cannot be mounted read-only, so it is removed if the command has made it.
_SWEEP = (
    'made=$0; "$@"; status=$?; command -p rm -rf -- "$made/commondir" "$made/config.worktree"; exit $status'
)


def command(
    program: str, argv: Sequence[str], cwd: Path, entries: Table, private: Path, proxy: Path | None
) -> list[str]:
    """`proxy` is the socket that the sandbox's own PROXY_PORT leads to."""
    mounts = {**entries, Path("/tmp"): entries.get(Path("/tmp"), "hidden")}
    if proxy:
        relay, python = Path(__file__).with_name("relay.py").resolve(), Path(sys.executable).resolve()
        needed = (relay, python, Path(sys.base_prefix).resolve(), proxy.resolve())
        mounts |= {path: "read" for path in needed if access(mounts, path) == "hidden"}
        argv = [str(python), "-I", "-S", str(relay), str(PROXY_PORT), str(proxy), *argv]
    options, sealed = list[str](), list[str]()
    for path, kind in sorted(mounts.items(), key=lambda entry: len(entry[0].parts)):
        name = str(path)
        if kind == "write":
            options += ["--bind", name, name]
        elif name == "/tmp" and kind == "hidden":
            options += ["--bind", str(private), name]
        elif kind == "read" and path.exists():
            options += ["--ro-bind", name, name]
        elif kind == "hidden" and not path.is_dir():
            options += ["--ro-bind", os.devnull, name] if _in_sight(mounts, path) else []
        elif kind == "hidden" or path.name == "hooks":
            options += ["--tmpfs", name]
            sealed += ["--remount-ro", name]
    for socket in _sockets():
        if access(mounts, socket) != "hidden" and socket != proxy and not socket.is_relative_to("/dev"):
            options += ["--ro-bind", os.devnull, str(socket)]
    line = [program, *_ISOLATION, *options, *sealed, "--chdir", str(cwd), "--", *argv]
    for path in mounts:
        if path.name == "commondir" and not (path.exists() or path.with_name("config.worktree").exists()):
            return ["/bin/sh", "-c", _SWEEP, str(path.parent), *line]
    return line


def _in_sight(mounts: Table, path: Path) -> bool:
    return path.exists() and access(mounts, path.parent) != "hidden"


def _sockets() -> set[Path]:
    """Every socket that has a name, wherever it lies."""
    found = set()
    with suppress(OSError):
        for line in Path("/proc/net/unix").read_bytes().splitlines():
            if (name := os.fsdecode(line.split(None, 7)[-1])).startswith("/"):
                found.add(name)
    return {Path(name).resolve() for name in found if os.access(name, os.W_OK) and Path(name).is_socket()}
