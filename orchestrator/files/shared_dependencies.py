"""Lets a new worktree use the dependencies that are installed in the project, but run its own code.

Nothing is copied but small scripts. A plain link would not do: git would not ignore it, an install would
change the user's packages, and an editable install would import the user's code in place of the worktree's.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.files import git_folders
from orchestrator.files.disk import head
from orchestrator.system.git_root import git_root

_SCRIPT_BYTES = 64_000
_SITES = "lib/python*/site-packages"
_SHARED = "00-shared.pth"
"""It sorts first, since other `.pth` files may import from the folder that it adds."""
_NODE_CACHES = (".cache", ".vite", ".vite-temp", ".tmp")
_PATH_VARIABLES = ("PATH", "VIRTUAL_ENV", "PYTHONPATH", "NODE_PATH", "UV_PROJECT_ENVIRONMENT")

_Rewrite = Callable[[bytes], bytes]


def share(top: Path, target: Path, ignored_folders: Iterable[str]) -> None:
    """`ignored_folders` are paths from `top`. Doing it again finishes what a kill left undone."""
    old, new = os.fsencode(top), os.fsencode(target)

    def rewrite(text: bytes) -> bytes:
        return re.sub(re.escape(old) + rb"(?![\w.-])", lambda _: new, text)

    for name in ignored_folders:
        source, place = top / name, target / name
        python = (source / "pyvenv.cfg").is_file()
        if (python or source.name == "node_modules") and place.parent.is_dir() and not os.path.lexists(place):
            shutil.rmtree(draft := target.parent / "sharing", ignore_errors=True)
            draft.mkdir()
            _python(source, draft, rewrite) if python else _node(source, draft)
            (draft / ".gitignore").write_text("*\n")
            draft.rename(place)


def _node(source: Path, place: Path) -> None:
    for entry in source.iterdir():
        if entry.is_symlink():
            # A relative link to one of the project's packages now leads to the worktree's.
            shutil.copy(entry, place / entry.name, follow_symlinks=False)
        elif entry.is_dir() and (entry.name.startswith("@") or entry.name == ".bin"):
            (place / entry.name).mkdir()
            _node(entry, place / entry.name)
        elif entry.is_dir() and entry.name not in _NODE_CACHES:
            (place / entry.name).symlink_to(entry)
        elif source.name == ".bin":
            shutil.copy(entry, place / entry.name)


def _python(source: Path, place: Path, rewrite: _Rewrite) -> None:
    """Makes a virtual environment that finds the other's packages, and installs its own apart."""
    sites = [it for it in source.glob(_SITES) if it.is_dir()]
    editable = [
        it for site in sites for pattern in ("*.pth", "__editable__*.py") for it in site.glob(pattern)
    ]
    for file in (source / "pyvenv.cfg", *source.glob("bin/*"), *editable):
        (copy := place / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink():
            shutil.copy(file, copy, follow_symlinks=False)
        elif 0 < len(text := head(file, _SCRIPT_BYTES)) < _SCRIPT_BYTES and b"\0" not in text:
            # The base interpreter and the shared packages stay where they are.
            copy.write_bytes(text if file.name in ("pyvenv.cfg", _SHARED) else rewrite(text))
            shutil.copymode(file, copy)
        else:
            copy.symlink_to(file)
    for site in sites:
        (own := place / site.relative_to(source)).mkdir(parents=True, exist_ok=True)
        (own / _SHARED).write_bytes(os.fsencode(site) + b"\n" + head(own / _SHARED))
    if (source / "lib64").is_symlink():
        (place / "lib64").symlink_to("lib")


def sources(origin: str) -> list[Path]:
    """Returns the folders that a worktree's dependencies may be in: where it came from, and the project."""
    git = git_folders.find(Path(origin))
    return [git.top, *([git.common.parent] if git.common.name == ".git" else [])] if git else []


def environment(env: Mapping[str, str], origin: str, cwd: str) -> dict[str, str]:
    """Returns the variables that must differ in a worktree, since they lead into the project itself."""
    top, own = git_root(Path(origin)), git_root(Path(cwd))
    return relocated(env, top, own) if top and own else {}


def relocated(env: Mapping[str, str], top: Path, own: Path) -> dict[str, str]:
    """Returns the variables that lead into the project `top`, changed to lead into its copy `own`."""

    def moved(path: str) -> str:
        if not (os.path.isabs(path) and (real := Path(os.path.realpath(path))).is_relative_to(top)):
            return path
        return str(inside) if (inside := own / real.relative_to(top)).exists() else path

    found = {name: [*map(moved, env[name].split(os.pathsep))] for name in _PATH_VARIABLES if name in env}
    python = shutil.which("python3", path=os.pathsep.join(found.get("PATH", ())))
    if python and (sources := [moved(it) for it in _editable(Path(python).parent.parent, top)]):
        found["PYTHONPATH"] = [*found.get("PYTHONPATH", ()), *sources]
    return {name: os.pathsep.join(paths) for name, paths in found.items()}


@lru_cache(maxsize=16)
def _editable(prefix: Path, top: Path) -> list[str]:
    """Returns the folders of the project that an environment outside it imports from."""

    def paths(site: Path) -> Iterator[str]:
        for file in site.glob("*.pth"):
            yield from os.fsdecode(head(file)).splitlines()
        for file in site.glob("__editable__*.py"):
            mapping = re.search(r"(?m)^MAPPING\b.*", os.fsdecode(head(file)))
            yield from map(os.path.dirname, re.findall(r": '(/[^']+)'", mapping[0] if mapping else ""))

    with suppress(OSError):
        found = (Path(it) for site in prefix.glob(_SITES) for it in paths(site) if it.startswith("/"))
        return [
            *dict.fromkeys(str(it) for it in found if it.is_relative_to(top) and it.name != "site-packages")
        ]
    return []
