"""Reads a repository's git config and hooks, to find every file that the user's git would run or obey."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import git_folders

DISABLED = ".disabled"
"""The suffix that the sandbox gives a hook or config file that it has switched off."""

_TIMEOUT = 10
_RUNS = re.compile(
    r"(?:alias|filter|diff|difftool|merge|mergetool|hook|pager|credential|gpg|sequence)\..*"
    r"|core\.(?:fsmonitor|editor|pager|sshcommand|askpass)"
)
_HOOK_MANAGERS = (
    *(".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml"),
    *(".overcommit.yml", ".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.js", "lint-staged.config.js"),
)
_NODE = re.compile(r"\b(?:npm|npx|pnpm|yarn|bunx?|node_modules)\b")


class Setting(NamedTuple):
    file: Path
    key: str
    value: str

    @property
    def text(self) -> str:
        """The setting in the syntax of a config file."""
        section, _, rest = self.key.partition(".")
        middle, _, name = rest.rpartition(".")
        return f"[{section}{' ' + _quoted(middle) if middle else ''}]\n\t{name} = {_quoted(self.value)}\n"


class GitConfig:
    """Runs `git config` again only when a repository's config file has changed."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {it: env[it] for it in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if it in env}
        self._env["PATH"] = os.environ.get("PATH", os.defpath)
        self._cache: dict[tuple[str, ...], tuple[bytes, list[Setting]]] = {}

    def local(self, folder: Path) -> list[Setting]:
        """Lists the settings in the git folder's own config file."""
        return self._list(folder / "config", "config", "--file", str(folder / "config"))

    def effective(self, folder: Path) -> list[Setting]:
        """Lists the settings with those of included files and the user's global ones."""
        return self._list(_common(folder) / "config", f"--git-dir={folder}", "config")

    def _list(self, file: Path, *arguments: str) -> list[Setting]:
        content = head(file)
        if not (known := self._cache.get(arguments)) or known[0] != content:
            fields = ["", "unreadable"]
            with suppress(OSError, subprocess.TimeoutExpired):
                line = ["git", *arguments, "--list", "--show-origin", "-z"]
                done = subprocess.run(line, env=self._env, cwd="/", capture_output=True, timeout=_TIMEOUT)
                fields = fields if done.returncode and content else os.fsdecode(done.stdout).split("\0")
            rows = zip(fields[::2], (each.partition("\n") for each in fields[1::2]), strict=False)
            found = [
                Setting(Path(origin.removeprefix("file:")), key, value if has_value else "true")
                for origin, (key, has_value, value) in rows
            ]
            self._cache[arguments] = known = content, found
        return known[1]

    def _path(self, base: Path, value: str) -> Path:
        expanded = value.replace("~", self._env.get("HOME", "~"), value.startswith("~/"))
        return Path(os.path.normpath(base / expanded))

    def hook_folders(self, folder: Path, tree: Path | None) -> Iterator[Path]:
        yield _common(folder) / "hooks"
        for _, key, value in self.effective(folder):
            if key == "core.hookspath" and value:
                yield (found := self._path(tree or folder, value))
                yield from [found.parent] if found.name == "_" else []  # Husky's only call those beside it.

    def active_hooks(self, folder: Path, tree: Path | None) -> list[Path]:
        files = (file for each in self.hook_folders(folder, tree) for file in files_at(each))
        return [file for file in files if file.suffix not in (".sample", DISABLED)]

    def obeyed(self, folder: Path, tree: Path | None) -> Iterator[Path]:
        """Yields each path that can make git run a program, whether or not it exists."""
        yield from (folder / name for name in ("config.worktree", "commondir", "gitdir"))
        yield _common(folder) / "config"
        for file, key, value in self.effective(folder):
            if re.fullmatch(r"include(?:if\..*)?\.path", key):
                yield self._path(file.parent, value)
            elif tree and _RUNS.fullmatch(key):
                yield from _scripts(value, tree)
        yield from self.hook_folders(folder, tree)
        hooks = self.active_hooks(folder, tree)
        for file in hooks:
            yield from [file.resolve()] if file.is_symlink() else []
            yield from _scripts(os.fsdecode(head(file)), tree) if tree else ()
        yield from (tree / name for name in _HOOK_MANAGERS if tree and hooks and (tree / name).exists())


def run_by_hooks(directory: Path, paths: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Returns those of `paths` that a hook names, directly or through a package script.

    The sandbox protects the hooks. It cannot protect the packages that they start, or installs would fail.
    """
    hooks = GitConfig(env).active_hooks(git.own, git.top) if (git := git_folders.find(directory)) else []
    text = "\n".join(os.fsdecode(head(file)) for file in hooks if not file.suffix and file.parent.name != "_")
    if _NODE.search(text):
        text += "\npackage.json node_modules/"
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            scripts = json.loads((directory / "package.json").read_bytes())["scripts"]
            text += "".join(f"\n{line}" for name, line in scripts.items() if name in text.split())
    return [
        it for it in paths if text and re.search(rf"(?<![\w.-]){re.escape(it)}(?:(?<=/)|(?![\w.]))", text)
    ]


def files_at(path: Path) -> list[Path]:
    """Lists the files in a folder, or the file itself."""
    return [each for each in (path.iterdir() if path.is_dir() else [path]) if each.is_file()]


def head(file: Path) -> bytes:
    """Reads the first MiB of a regular file. Anything else is empty."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(2**20)
    return b""


def _common(folder: Path) -> Path:
    return git_folders.pointer(folder / "commondir") or folder


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _scripts(text: str, tree: Path) -> Iterator[Path]:
    """Yields the project's own scripts that a command or a hook names."""
    for line in text.splitlines()[:500]:
        with suppress(ValueError, OSError):
            for word in shlex.split(line.lstrip("!"), comments=True):
                path = Path(os.path.normpath(tree / word))
                installed = any(part in ("node_modules", ".venv", "venv") for part in path.parts)
                if not installed and path.is_file() and (path.suffix == ".sh" or os.access(path, os.X_OK)):
                    yield path
