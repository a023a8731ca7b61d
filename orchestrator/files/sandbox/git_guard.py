"""Keeping what a confined agent writes from running later, through the user's own `git`.

What git would run in a repository that is there is made read-only. A mount cannot hold what is not there yet,
so whatever a command adds is put aside under another name.
"""

import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.files import git_folders, omissions
from orchestrator.files.sandbox.survey import TICK, Survey, Surveyor

SUFFIX = ".disabled"

_HARMLESS = re.compile(
    r"core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks"
    r"|autocrlf|eol|sparsecheckout\w*)|user\.(?:name|email)|extensions\.(?:objectformat|refstorage)"
    r"|remote\..+\.(?:url|fetch|promisor|partialclonefilter|tagopt|mirror)|branch\..+\.(?:remote|merge|rebase)"
    r"|submodule\.(?:.+\.)?(?:url|active)|init\.defaultbranch|pull\.(?:rebase|ff)|push\.(?:default|autosetupremote)"
    r"|(?:commit|tag)\.gpgsign|gc\.auto|lfs\.repositoryformatversion"
)
_RUNS = re.compile(
    r"(?:alias|filter|diff|difftool|merge|mergetool|hook|pager|credential|gpg|sequence)\..*"
    r"|core\.(?:fsmonitor|editor|pager|sshcommand|askpass)"
)
_HOOK_MANAGERS = (
    *(".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml"),
    *(".overcommit.yml", ".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.js", "lint-staged.config.js"),
)
_TODO_EXEC = re.compile(rb"(?m)^[ \t]*(?:x|exec)[ \t].*$")


@dataclass(frozen=True)
class Snapshot:
    """How things stood before a command."""

    began: float
    survey: Survey
    trusted: set[str]
    """The identities of the git folders that the sandbox holds."""
    leads: dict[Path, Path | None]
    guarded: dict[Path, tuple[str | None, str]]
    """For each path that git would run or obey: what a mount cannot hold of it, and its folder's identity."""
    copies: dict[Path, bytes]
    """Their content, where the file system ignores case and another spelling gets around a mount."""
    todos: dict[Path, list[bytes]]

    @property
    def read_only(self) -> list[Path]:
        return [Path(os.path.realpath(path)) for path in self.guarded]


class GitGuard:
    def __init__(self, cwd: Path, env: Mapping[str, str], writable: Callable[[Path], bool]) -> None:
        self._cwd, self._writable = cwd, writable
        self._env = {
            name: env[name] for name in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in env
        }
        self._env["PATH"] = os.environ.get("PATH", os.defpath)
        self._lock = threading.Lock()
        self._surveyor = Surveyor(cwd)
        self._settings: dict[tuple[Path, bool], tuple[object, list[tuple[Path, str, str]]]] = {}
        self._made: set[str] = set()
        """The agent's own repositories. It may set them up and remove them, and they are swept each time."""

    def snapshot(self) -> Snapshot:
        with self._lock:
            began, survey = time.time(), self._surveyor.survey()
            leads = {pointer: _target(pointer) for pointer in survey.pointers}
            trees = {folder: pointer.parent for pointer, folder in leads.items()}
            if git := git_folders.find(self._cwd):
                trees[git.own] = git.top
            theirs = [folder for folder in survey.repositories if _identity(folder) not in self._made]
            paths = {
                path
                for folder in theirs
                for path in self._obeyed(
                    folder, folder.parent if folder.name == ".git" else trees.get(folder)
                )
                if path != self._cwd and self._writable(Path(os.path.realpath(path.parent), path.name))
            }
            folded = any(it.name == ".git" and os.path.lexists(it.with_name(".GIT")) for it in theirs)
            return Snapshot(
                began,
                survey,
                set(map(_identity, theirs)),
                leads,
                {path: (_unmountable(path), _identity(path.parent)) for path in paths},
                {file: file.read_bytes() for path in paths if folded for file in _files(path)},
                {folder: _TODO_EXEC.findall(_read(_todo(folder))) for folder in survey.repositories},
            )

    def sweep(self, before: Snapshot, last: bool) -> list[Path]:
        """Returns what it has disabled. Until the `last` time, an open rebase may be the user's own."""
        with self._lock:
            survey, done = self._surveyor.survey(), list[Path]()
            for folder in survey.repositories:
                with suppress(OSError):
                    new = before.survey.whole or folder.stat().st_ctime > before.began - TICK
                    if new and _identity(folder) not in before.trusted:
                        self._made.add(_identity(folder))
                        done += self._disarm(folder, survey)
                    done += _without_commands(_todo(folder), before.todos.get(folder, [])) if last else []
            for pointer in survey.pointers:
                target = _target(pointer)
                if target != before.leads.get(pointer) and not self._covered(target, survey):
                    done += _put_aside(pointer)
            for path, (was, parent) in before.guarded.items():
                replaced = was is not None and _unmountable(path) != was
                if replaced or _identity(path.parent) != parent:
                    done += _put_aside(path)
                    with suppress(OSError):
                        os.symlink(was, path) if was else None
                for file in _files(path) if before.copies else ():
                    if file.read_bytes() != before.copies.get(file):
                        done += _put_back(file, before.copies.get(file))
            return done

    def _covered(self, target: Path | None, survey: Survey) -> bool:
        return target is None or target in survey.repositories or not self._writable(target)

    def _obeyed(self, folder: Path, tree: Path | None) -> Iterator[Path]:
        common = git_folders.pointer(folder / "commondir") or folder
        yield from (folder / name for name in ("config.worktree", "commondir", "gitdir"))
        yield common / "config"
        hooks = [common / "hooks"]
        for origin, key, value in self._read_settings(folder, effective=True):
            place = Path(value.replace("~", self._env.get("HOME", "~"), value.startswith("~/")))
            if key == "core.hookspath" and value:
                hooks.append(found := Path(os.path.normpath((tree or folder) / place)))
                hooks += [found.parent] if found.name == "_" else []  # Husky's only call those beside it.
            elif re.fullmatch(r"include(?:if\..*)?\.path", key):
                yield Path(os.path.normpath(origin.parent / place))
            elif tree and _RUNS.fullmatch(key):
                yield from _scripts(value, tree)
        yield from hooks
        active = [file for each in hooks for file in _files(each) if file.suffix not in (".sample", SUFFIX)]
        for file in active:
            yield from [file.resolve()] if file.is_symlink() else []
            yield from _scripts(os.fsdecode(_read(file)), tree) if tree else ()
        yield from (tree / name for name in _HOOK_MANAGERS if tree and active and (tree / name).exists())

    def _read_settings(self, folder: Path, effective: bool) -> list[tuple[Path, str, str]]:
        """Each with the file that it is in. `effective`: with included files, and the user's global ones."""
        file = (git_folders.pointer(folder / "commondir") or folder if effective else folder) / "config"
        stamp = _read(file)
        if not (known := self._settings.get((folder, effective))) or known[0] != stamp:
            source = [f"--git-dir={folder}", "config"] if effective else ["config", "--file", str(file)]
            try:
                line = ["git", *source, "--list", "--show-origin", "-z"]
                said = subprocess.run(line, env=self._env, cwd="/", capture_output=True, timeout=10)
                fields = os.fsdecode(said.stdout).split("\0")
                fields = ["", "unreadable", ""] if said.returncode and stamp else fields
            except (OSError, subprocess.TimeoutExpired):
                fields = ["", "unreadable", ""]
            rows = zip(fields[::2], (each.partition("\n") for each in fields[1::2]), strict=False)
            found = [(Path(origin.removeprefix("file:")), key, value) for origin, (key, _, value) in rows]
            self._settings[folder, effective] = known = stamp, found
        return known[1]

    def _disarm(self, folder: Path, survey: Survey) -> list[Path]:
        hooks, config, done = folder / "hooks", folder / "config", list[Path]()
        if not self._covered(git_folders.pointer(folder / "commondir"), survey):
            done += _put_aside(folder / "commondir")
        done += _put_aside(folder / "config.worktree")
        for hook in [hooks] if hooks.is_symlink() else hooks.iterdir() if hooks.is_dir() else ():
            done += _put_aside(hook) if hook.suffix not in (".sample", SUFFIX) else []
        settings = [(key, value) for _, key, value in self._read_settings(folder, effective=False)]
        inside = [
            it
            for it in settings
            if it[0] == "core.worktree" and (folder / it[1]).resolve().is_relative_to(self._cwd)
        ]
        kept = [it for it in settings if _HARMLESS.fullmatch(it[0]) or it in inside]
        if config.is_symlink() or kept != settings:
            done += _put_back(config, os.fsencode("".join(_as_text(*each) for each in kept)))
        return done


def _as_text(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    middle, _, name = rest.rpartition(".")
    return f"[{section}{' ' + quoted(middle) if middle else ''}]\n\t{name} = {quoted(value)}\n"


def _scripts(text: str, tree: Path) -> Iterator[Path]:
    """The project's own scripts that a command or a hook names."""
    for line in text.splitlines()[:500]:
        with suppress(ValueError, OSError):
            for word in shlex.split(line.lstrip("!"), comments=True):
                path = Path(os.path.normpath(tree / word))
                installed = any(part in ("node_modules", ".venv", "venv") for part in path.parts)
                if not installed and path.is_file() and (path.suffix == ".sh" or os.access(path, os.X_OK)):
                    yield path


def _target(pointer: Path) -> Path | None:
    return git_folders.pointer(pointer) if pointer.is_file() else Path(os.path.realpath(pointer))


def _identity(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_ino}-{omissions.born(os.path.realpath(path), status) or 0}"


def _unmountable(path: Path) -> str | None:
    """A link's target, or nothing if there is no such file. None if a mount holds it."""
    return os.readlink(path) if path.is_symlink() else None if path.exists() else ""


def _files(path: Path) -> list[Path]:
    return [each for each in (path.iterdir() if path.is_dir() else [path]) if each.is_file()]


def _read(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(2**20)
    return b""


def _todo(folder: Path) -> Path:
    return folder / "rebase-merge" / "git-rebase-todo"


def _without_commands(todo: Path, known: list[bytes]) -> list[Path]:
    """`git rebase --continue` would run them."""
    old = _read(todo)
    new = _TODO_EXEC.sub(lambda line: line[0] if line[0] in known else b"# " + line[0], old)
    return _put_back(todo, new) if new != old else []


def _put_aside(path: Path) -> list[Path]:
    if not os.path.lexists(path):
        return []
    aside = path.with_name(path.name + SUFFIX)
    while os.path.lexists(aside):
        aside = aside.with_name(aside.name + SUFFIX)
    with suppress(OSError):
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
        path.rename(aside)
        return [path]
    return []


def _put_back(file: Path, content: bytes | None) -> list[Path]:
    mode = file.stat().st_mode if file.exists() else 0o644
    done = _put_aside(file)
    if content is not None:
        with (
            suppress(OSError),
            open(file, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as opened,
        ):
            opened.write(content)
    return done
