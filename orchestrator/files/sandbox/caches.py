"""Gives sandboxed package managers their own caches, one set per project, so the user's are never written."""

import errno
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.files import git_folders, omissions
from orchestrator.files.sandbox.access import home_of
from orchestrator.system.home import sandbox_caches

_VARIABLES = {
    "XDG_CACHE_HOME": "cache",
    "XDG_STATE_HOME": "other/state",
    "PIP_CACHE_DIR": "cache/pip",
    "UV_CACHE_DIR": "cache/uv",
    "UV_TOOL_DIR": "other/uv-tools",
    "npm_config_cache": "npm",
    "NPM_CONFIG_CACHE": "npm",
    "YARN_CACHE_FOLDER": "cache/yarn",
    "YARN_GLOBAL_FOLDER": "other/yarn",
    "BUN_INSTALL_CACHE_DIR": "other/bun",
    "GOCACHE": "cache/go-build",
    "GOPATH": "other/go",
    "GOMODCACHE": "other/go/pkg/mod",
    "GRADLE_USER_HOME": "other/gradle",
    "CONDA_PKGS_DIRS": "other/conda",
    "NUGET_PACKAGES": "other/nuget",
}
_UV_PYTHON = "other/uv-python"
_IN_PLACE_OF = {
    ".cache": "cache",
    ".npm": "npm",
    ".cargo/registry": "cargo-registry",
    ".cargo/git": "cargo-git",
    ".m2/repository": "maven",
    ".local/share/pnpm/store": "pnpm",
}
"""Folders under the user's home that no variable moves, or that programs name outright."""
_INSTALLED = (
    *("ms-playwright", "Cypress", "puppeteer", "selenium", "pypoetry/virtualenvs", "pre-commit"),
    *("huggingface/hub", "torch/hub"),
)
"""Folders in `~/.cache` that hold installed programs or models. They stay visible, read-only."""
_NPM_CREDENTIAL = re.compile(r"(?im)^.*(?:_auth|_password|token|key\s*=|://[^/\s]*@).*$")
_FREE_PER_COPY = 20
"""A file is copied only if the disk has this many times its size free."""


class Caches:
    def __init__(self, cwd: Path, state: Path, env: Mapping[str, str]) -> None:
        git = git_folders.find(cwd)
        project = hashlib.sha256(os.fsencode(git.common if git else cwd)).hexdigest()[:16]
        self.folder, self._home = sandbox_caches(state.resolve()) / project, home_of(env)

    @property
    def writable(self) -> list[Path]:
        """The cache folders. Not their parent, or a job could swap one for a link that gets mounted."""
        names = {own.partition("/")[0] for own in (*_VARIABLES.values(), *_IN_PLACE_OF.values(), _UV_PYTHON)}
        return [self.folder / name for name in sorted(names)]

    def prepare(self) -> dict[Path, Path]:
        """Creates the caches. Returns each by the path of the user's cache that it is mounted over."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.touch()
        for each in self.writable:
            each.mkdir(exist_ok=True)
        shown = {}
        for name, own in _IN_PLACE_OF.items():
            theirs, ours = self._home / name, self.folder / own
            with suppress(OSError):
                if name == ".cache" or theirs.parent.name == ".cargo":
                    theirs.mkdir(mode=0o700, exist_ok=True)  # A mount needs a place.
                if theirs.is_dir():
                    shown[theirs.resolve()] = ours
        return shown

    def installed(self) -> list[Path]:
        return [path.resolve() for name in _INSTALLED if (path := self._home / ".cache" / name).is_dir()]

    def variables(self, temporary: Path, env: Mapping[str, str], mounted: bool) -> dict[str, str]:
        """Returns the variables that point programs at the caches. `mounted` if those of `prepare` are."""
        found = {name: str(self.folder / own) for name, own in _VARIABLES.items()} | {"UV_LINK_MODE": "copy"}
        if mounted and (self._home / ".cache").is_dir():
            found["XDG_CACHE_HOME"] = str(self._home / ".cache")
        if not (self._home / ".local/share/uv/python").exists():
            found["UV_PYTHON_INSTALL_DIR"] = str(self.folder / _UV_PYTHON)
        # `~/.npmrc` is hidden for its tokens, but also says which registry to use.
        with suppress(OSError, ValueError):
            text = _without_tokens((self._home / ".npmrc").read_text(), env)
            # It is renamed into place, since a command may have left a link there.
            with tempfile.NamedTemporaryFile("w", dir=temporary, delete=False) as copy:
                copy.write(text)
            os.replace(copy.name, temporary / ".npmrc")
            found["npm_config_userconfig"] = str(temporary / ".npmrc")
        return found

    def unshare(self, folders: Iterable[Path]) -> list[Path]:
        """Copies files that uv or pnpm hard-linked, so that editing one cannot change the user's cache.

        Returns those that could not be copied.
        """
        shared: list[Path] = []
        for folder in folders:
            with suppress(OSError):
                version = omissions.omitted(folder, folder.lstat(), "dependencies")
                done = self.folder.with_suffix(".unshared") / f"{version.identity}-{version.signature}-all"
                if not done.exists():
                    shared += (left := [*_own_copies(folder)])
                    if not left:
                        done.parent.mkdir(mode=0o700, exist_ok=True)
                        done.touch()
        return shared


def _without_tokens(npmrc: str, env: Mapping[str, str]) -> str:
    """Drops lines with credentials, unless the token is a variable that the command may have."""

    def kept(line: re.Match[str]) -> str:
        variable = re.search(r"=\s*\"?\$\{(\w+)\??\}\"?\s*$", line[0])
        return line[0] if variable and variable[1] in env else ""

    return _NPM_CREDENTIAL.sub(kept, npmrc)


def _own_copies(folder: Path) -> Iterator[Path]:
    """Yields the files that are still shared."""
    for inner, _, names in os.walk(folder):
        was = os.stat(inner)
        for name in names:
            try:
                _own_copy(Path(inner, name))
            except FileNotFoundError:
                continue
            except OSError:
                yield Path(inner, name)
        # A new time would make a rewind report a change.
        if os.stat(inner).st_mtime_ns != was.st_mtime_ns:
            os.utime(inner, ns=(was.st_atime_ns, was.st_mtime_ns))


def _own_copy(file: Path) -> None:
    status = file.lstat()
    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
        if status.st_size * _FREE_PER_COPY > shutil.disk_usage(file).free:
            raise OSError(errno.ENOSPC, "There is no room for a copy")
        opened, draft = tempfile.mkstemp(dir=file.parent)
        os.close(opened)
        try:
            os.replace(shutil.copy2(file, draft), file)
        finally:
            Path(draft).unlink(missing_ok=True)


def prune(state: Path, days: float) -> None:
    """Deletes the caches of projects that no sandboxed session has used for `days`."""
    for folder in sandbox_caches(state).glob("*"):
        if folder.stat().st_mtime < time.time() - days * 86400:
            remove(folder)


def remove(folder: Path) -> None:
    """Deletes a folder, even with read-only folders in it, such as Go's."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        with suppress(OSError):
            folder.chmod(0o700)
            for above, below, _ in os.walk(folder):
                for inner in (Path(above, name) for name in below):
                    if not inner.is_symlink():
                        inner.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
