"""Reads a repository's git config and hooks, to find every file that the user's git would run or obey."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import git_folders
from orchestrator.files.disk import head
from orchestrator.files.git_folders import GitFolders
from orchestrator.files.hook_scripts import Scripts, search

DISABLED = ".disabled"
"""The suffix that the sandbox gives a hook or config file that it has switched off."""

_TIMEOUT = 10
_RUNS = re.compile(
    r"(?:alias|filter|diff|difftool|merge|mergetool|hook|pager|credential|gpg|sequence)\..*"
    r"|core\.(?:fsmonitor|editor|pager|sshcommand|askpass)"
)
_LOG = """log --format= --raw -z -c --root --no-abbrev --no-renames --full-history --no-show-signature
    --no-follow --ignore-missing --stdin"""
_HOOK_MANAGERS = (
    *(".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml"),
    *(".overcommit.yml", ".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.js", "lint-staged.config.js"),
)


class Setting(NamedTuple):
    file: Path
    key: str
    value: str


class FileVersion(NamedTuple):
    """A version of a file in a commit."""

    path: str
    mode: str
    object: str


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

    def run(self, *arguments: str, stdin: str = "") -> str | None:
        """Runs git and returns its output, or None if it failed."""
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                ["git", *arguments],
                input=os.fsencode(stdin),
                env=self._env,
                cwd="/",
                capture_output=True,
                timeout=_TIMEOUT,
                check=True,
            )
            return os.fsdecode(done.stdout)
        return None

    def without(self, folder: Path, unwanted: Collection[Setting]) -> bytes | None:
        """Returns the config file's text without these settings, or None if git cannot edit it.

        Git edits a copy, since a command may have left a lock on the file or made it a link.
        """
        keys = {it.key for it in unwanted}
        edits: list[tuple[str, ...]] = [("--unset-all", "--", key) for key in keys]
        edits += [
            ("--add", "--", *it[1:]) for it in self.local(folder) if it.key in keys and it not in unwanted
        ]
        with suppress(OSError), tempfile.TemporaryDirectory() as temporary:
            copy = shutil.copyfile(folder / "config", Path(temporary, "config"))
            if all(self.run("config", "--file", str(copy), *edit) is not None for edit in edits):
                return copy.read_bytes()
        return None

    def _list(self, file: Path, *arguments: str) -> list[Setting]:
        content = head(file)
        if not (known := self._cache.get(arguments)) or known[0] != content:
            listed = self.run(*arguments, "--list", "--show-origin", "-z")
            fields = ["", "unreadable"] if listed is None and content else (listed or "").split("\0")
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
        yield from self.hook_folders(folder, tree)
        yield from (file.resolve() for file in self.active_hooks(folder, tree) if file.is_symlink())
        for script in self.scripts(folder, tree).protected if tree else ():
            yield from (script, Path(os.path.realpath(script)))

    def scripts(self, folder: Path, tree: Path, whole: bool = False) -> Scripts:
        """Finds the files in the work tree that hooks, hook managers and settings run."""
        hooks = self.active_hooks(folder, tree)
        managers = [tree / name for name in _HOOK_MANAGERS if hooks and (tree / name).exists()]
        commands = [value for _, key, value in self.effective(folder) if _RUNS.fullmatch(key)]
        found = search(tree, [*hooks, *managers], commands, whole)
        found.protected.update(managers)
        return found

    def ask(self, folder: Path, *arguments: str, stdin: str = "") -> str | None:
        """Runs a git command on a repository, with no hooks, and no fetch of a missing object."""
        settings = ("-c", f"core.hooksPath={os.devnull}", "-c", "protocol.allow=never")
        options = (f"--git-dir={folder}", "--literal-pathspecs", "--no-replace-objects")
        return self.run(*settings, *options, *arguments, stdin=stdin)

    def tracked(self, git: GitFolders) -> list[str]:
        """Lists the paths that git obeys and a checkout could change, from the top of the work tree."""
        inside = {it for it in self.obeyed(git.own, git.top) if git.top in it.parents}
        return sorted(str(it.relative_to(git.top)) for it in inside if git.common not in it.parents)

    def versions(self, folder: Path, paths: Sequence[str], revisions: Iterable[str]) -> set[FileVersion]:
        """Returns each version of a file under `paths` that one of these commits brought in."""
        wanted = "".join(f"{it}\n" for it in revisions)
        listed = self.ask(folder, *_LOG.split(), "--", *paths, stdin=wanted) if paths else ""
        rows = re.findall(r"(:+)([^\0]*)\0([^\0]*)\0", listed or "")
        # A row has a mode for each parent and one for the commit, and then the objects in the same order.
        found = {FileVersion(path, row.split()[len(parents)], row.split()[-2]) for parents, row, path in rows}
        return {it for it in found if int(it.mode)}


def run_by_hooks(directory: Path, paths: Iterable[str], env: Mapping[str, str]) -> list[str]:
    """Returns those of `paths` that the user's git runs, whether or not the sandbox can protect them."""
    if not (git := git_folders.find(directory)):
        return []
    found = GitConfig(env).scripts(git.own, git.top, whole=True)
    return [it for it in paths if found.include(directory / it, git.top)]


def files_at(path: Path) -> list[Path]:
    """Lists the files in a folder, or the file itself."""
    return [each for each in (path.iterdir() if path.is_dir() else [path]) if each.is_file()]


def _common(folder: Path) -> Path:
    return git_folders.pointer(folder / "commondir") or folder
