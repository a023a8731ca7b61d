"""Decides which files and folders a checkpoint omits, and identifies them later without their content."""

import ctypes
import glob
import hashlib
import os
import stat
import struct
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from orchestrator.model.changes import Omission, Version

MAX_FILE_BYTES = 100 * 2**20

_DEPENDENCIES = {"node_modules", "bower_components", ".tox", ".nox", ".pixi", ".pnpm-store"}
_CACHES = {
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".gradle", ".dart_tool", ".zig-cache"),
    *(".next", ".nuxt", ".turbo", ".parcel-cache", ".svelte-kit", ".angular"),
}
_WORK = (".py", ".ipynb", ".toml", ".env", ".git", "package.json", "requirements.txt")
_CLONES = dict.fromkeys(_DEPENDENCIES, ("*/src/*/.git",)) | {"node_modules": ("*/.git", "@*/*/.git")}
"""Where clones are put, by the folder's name. In an environment, `pip install -e` puts them in `src`."""
_SAMPLED = 2000
"""How many of an omitted folder's entries, from the top, make its signature."""
_SAMPLED_OF_A_PACKAGE = 20
"""Beside a repository, packages are omitted one by one, and there may be thousands."""

_statx = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD, _NO_FOLLOW, _BIRTH, _BIRTH_OFFSET = -100, 0x100, 0x800, 80


def rebuildable(name: str, entries: Collection[str]) -> Omission:
    """Says whether a folder holds dependencies or a cache, by its name and its entries."""
    if name in _DEPENDENCIES or name in _CACHES:
        return "dependencies" if name in _DEPENDENCIES else "cache"
    environment = "pyvenv.cfg" in entries or "conda-meta" in entries
    # `python -m venv .` makes an environment of a folder that also holds someone's work.
    if not (environment or "CACHEDIR.TAG" in entries) or any(each.endswith(_WORK) for each in entries):
        return ""
    return "dependencies" if environment else "cache"


def clones_in(folder: str) -> list[str]:
    """Returns the `.git` folders in the usual places among dependencies. A full search is too slow."""
    places = _CLONES.get(os.path.basename(folder.rstrip("/")), ("src/*/.git",))
    return [found for place in (".git", *places) for found in glob.glob(place, root_dir=folder)]


def is_cache(name: str) -> bool:
    """Whether merely running a program fills a folder of this name."""
    return name in _CACHES or name.startswith((".cach", ".vite"))


def born(path: Path | str, status: os.stat_result) -> int | None:
    """Returns the file's creation time in nanoseconds, if its file system records one."""
    if _statx is None:
        return int(getattr(status, "st_birthtime", 0) * 1e9) or None
    found = ctypes.create_string_buffer(256)
    if _statx(_AT_FDCWD, os.fsencode(path), _NO_FOLLOW, _BIRTH, found):
        return None
    seconds, nanoseconds = struct.unpack_from("qI", found, _BIRTH_OFFSET)
    return seconds * 10**9 + nanoseconds if struct.unpack_from("I", found)[0] & _BIRTH else None


def identity(path: Path | str, status: os.stat_result) -> str:
    """Identifies a file across renames. The inode number alone is reused as soon as it is free."""
    return f"{status.st_ino}-{born(path, status) or status.st_mtime_ns}"


def omitted(path: Path | str, status: os.stat_result, why: Omission) -> Version:
    if not stat.S_ISDIR(status.st_mode):
        signature = f"{status.st_size}-{status.st_mtime_ns}"
    else:
        signature = "" if why == "cache" else _sample(str(path))
    return Version(status.st_mode, "", why, identity(path, status), signature)


def _sample(folder: str) -> str:
    digest, waiting = hashlib.sha256(), deque([""])
    room = _SAMPLED_OF_A_PACKAGE if Path(folder).parent.name == "node_modules" else _SAMPLED
    while waiting and room > 0:
        inner = waiting.popleft()
        with suppress(OSError):
            entries = sorted(os.listdir(f"{folder}/{inner}"))
            entries = [name for name in entries if not is_cache(name)]
            digest.update(os.fsencode("\0".join([inner, *entries])))
            for name in entries[:room]:
                status = os.lstat(f"{folder}/{inner}{name}")
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(f"{inner}{name}/")
                    digest.update(b"%d" % status.st_mode)
                else:
                    digest.update(f"{status.st_mode}-{status.st_size}-{status.st_mtime_ns}".encode())
            room -= len(entries)
    return digest.hexdigest()[:16]
