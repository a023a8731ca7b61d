"""Stops the user's own `git` from running anything that a sandboxed agent wrote.

Hooks and config files that exist are mounted read-only. A mount cannot protect a path that does not exist
yet, so a sweep during and after each command renames whatever the command added.
"""

import os
import re
import shlex
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import git_folders, omissions
from orchestrator.files.disk import head
from orchestrator.files.git_config import DISABLED, GitConfig, Setting, files_at
from orchestrator.files.sandbox import branch_guard, half_done, notices
from orchestrator.files.sandbox.access import Table, access, narrowed
from orchestrator.files.sandbox.branch_guard import Branches
from orchestrator.files.sandbox.survey import TICK, Surveyor, SurveyResult
from orchestrator.model.text import visible
from orchestrator.session.rewinding import PATHS_NAMED, named

_HARMLESS = re.compile(
    r"core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks"
    r"|autocrlf|eol|sparsecheckout\w*)|user\.(?:name|email)|extensions\.(?:objectformat|refstorage)"
    r"|remote\..+\.(?:url|fetch|promisor|partialclonefilter|tagopt|mirror|gh-resolved)"
    r"|branch\..+\.(?:remote|pushremote|merge|rebase|description|(?:vscode|gh)-merge-base|github-pr-[\w-]+)"
    r"|submodule\.(?:.+\.)?(?:url|active)|init\.defaultbranch|pull\.(?:rebase|ff)|push\.(?:default|autosetupremote)"
    r"|(?:commit|tag)\.gpgsign|gc\.auto|lfs\.repositoryformatversion"
)
_TODO_EXEC = re.compile(rb"(?m)^[ \t]*(?:x|exec)[ \t].*$")


class Disabled(NamedTuple):
    """A file, setting or branch that a sweep has switched off."""

    path: Path
    restore: str
    """The shell command that brings it back."""


class Guarded(NamedTuple):
    """The state of a path that git would run or obey."""

    link: str | None
    """A link's target, or empty if nothing is there. None for a file or folder, which a mount protects."""
    identity: str
    parent: str
    """The identity of its folder."""

    @classmethod
    def at(cls, path: Path) -> "Guarded":
        link = os.readlink(path) if path.is_symlink() else None if path.exists() else ""
        return cls(link, _identity(path), _identity(path.parent))


@dataclass(frozen=True)
class Snapshot:
    """The state of the repositories before a command."""

    began: float
    table: Table
    survey: SurveyResult
    trusted: dict[Path, str]
    """The user's git folders, with their identities."""
    trees: dict[Path, Path | None]
    """Their work trees."""
    settings: dict[Path, list[Setting]]
    pointers: dict[Path, Path | None]
    guarded: dict[Path, Guarded]
    copies: dict[Path, bytes]
    """The guarded files' content, if the file system ignores case, where another spelling avoids a mount."""
    todos: dict[Path, list[bytes]]
    """By git folder, the `exec` lines of an open rebase."""
    branches: Branches | None
    position: half_done.Position | None
    unrecorded: Collection[Path]
    """What is read-only since no checkpoint has it."""
    sealed: Collection[Path] = ()
    """Git folders that the command cannot write in at all."""

    @property
    def read_only(self) -> list[Path]:
        return [Path(os.path.realpath(path)) for path in self.guarded]

    def for_a_job(self) -> "Snapshot":
        """Seals the user's git folders.

        A job runs while the user works. When their git rewrites `config`, a mount on that one file is lost.
        """
        sealed = {Path(os.path.realpath(folder)) for folder in self.trusted}
        guarded = {path: it for path, it in self.guarded.items() if sealed.isdisjoint(path.parents)}
        return replace(self, sealed=sealed, settings={}, guarded=guarded, branches=None, position=None)


class GitGuard:
    def __init__(self, cwd: Path, env: Mapping[str, str]) -> None:
        self.cwd, self.config = cwd, GitConfig(env)
        self._lock = threading.Lock()
        self._surveyor = Surveyor(cwd)
        self._made: set[str] = set()
        """The agent's own repositories. It may configure and remove them, so each sweep checks them."""

    def snapshot(self, table: Table, unrecorded: Collection[Path], jobs_running: bool) -> Snapshot:
        with self._lock:
            began, survey = time.time(), self._surveyor.survey()
            pointers = {pointer: _target(pointer) for pointer in survey.pointers}
            trees: dict[Path | None, Path] = {folder: pointer.parent for pointer, folder in pointers.items()}
            if git := git_folders.find(self.cwd):
                trees[git.own] = git.top
            identities = {folder: _identity(folder) for folder in survey.repositories}
            for folder, identity in identities.items():
                # The last sweep left none, so these hooks or settings are the user's.
                if identity in self._made and not jobs_running and (_hooks(folder) or self._unsafe(folder)):
                    self._made.remove(identity)
            trusted = {folder: it for folder, it in identities.items() if it not in self._made}
            tops = {it: it.parent if it.name == ".git" else trees.get(it) for it in trusted}
            paths = self._obeyed(tops, table)
            caseless = any(it.name == ".git" and os.path.lexists(it.with_name(".GIT")) for it in trusted)
            return Snapshot(
                began,
                table,
                survey,
                trusted,
                tops,
                {folder: self.config.local(folder) for folder in trusted if folder / "config" in paths},
                pointers,
                {path: Guarded.at(path) for path in paths},
                {file: file.read_bytes() for path in paths if caseless for file in files_at(path)},
                {folder: _TODO_EXEC.findall(head(_todo(folder))) for folder in survey.repositories},
                Branches.of(self.config, git) if git else None,
                half_done.Position.of(git) if git else None,
                unrecorded,
            )

    def _obeyed(self, trees: Mapping[Path, Path | None], table: Table) -> set[Path]:
        return {
            path
            for folder, tree in trees.items()
            for path in self.config.obeyed(folder, tree)
            if path != self.cwd and access(table, Path(os.path.realpath(path.parent), path.name)) == "write"
        }

    def exposed(self, before: Snapshot) -> bool:
        """Whether a job can now write a file that git runs, since it was replaced or a new hook names it."""
        replaced = (
            it.link is None and _identity(path) not in ("", it.identity)
            for path, it in before.guarded.items()
        )
        covered = {*before.guarded, *before.sealed}
        with self._lock:
            paths = self._obeyed(before.trees, before.table)
        return any(replaced) or any(covered.isdisjoint((it, *it.parents)) for it in paths)

    def sweep(self, before: Snapshot, scratch: Path, last: bool) -> list[Path]:
        """Returns what it disabled, and leaves notices in `scratch`. The `last` one follows the command."""
        with self._lock:
            found = self._switch_off(before, self._surveyor.survey(), last)
        if found:
            names = named([*dict.fromkeys(os.path.relpath(it.path, self.cwd) for it in found)])
            commands = "; ".join(visible(it.restore) for it in found[:PATHS_NAMED])
            notice = (
                "Git would run or obey what was written in these outside the sandbox, so it was switched "
                f"off: {names}. Only the user can install hooks, or settings that run them. If it was "
                f"the user's, they can restore it once no command or job runs: {commands}"
            )
            notices.add(scratch, [notice])
        if last:
            notices.add(scratch, self._after_the_command(before))
        return [it.path for it in found]

    def _after_the_command(self, before: Snapshot) -> Iterator[str]:
        if before.branches:
            yield from branch_guard.sweep(self.config, before.branches)
        if before.position:
            table = narrowed(before.table, [*before.read_only, *before.unrecorded])
            yield from half_done.explain(
                self.config, before.position, lambda it: access(table, it) != "write"
            )

    def _switch_off(self, before: Snapshot, survey: SurveyResult, last: bool) -> list[Disabled]:
        """Until the `last` sweep, an open rebase may be the user's."""
        done, trusted = list[Disabled](), {*before.trusted.values()}

        def harmless(target: Path | None) -> bool:
            return not target or target in survey.repositories or access(before.table, target) != "write"

        for folder in survey.repositories:
            with suppress(OSError):
                new = before.survey.whole or folder.stat().st_ctime > before.began - TICK
                if new and _identity(folder) not in trusted:
                    self._made.add(_identity(folder))
                    if not harmless(git_folders.pointer(folder / "commondir")):
                        done += _disable(folder / "commondir")
                    for path in (folder / "config.worktree", *_hooks(folder)):
                        done += _disable(path)
                    done += self._drop_settings(folder, ())
                elif folder in before.settings and self.config.local(folder) != before.settings[folder]:
                    done += self._drop_settings(folder, before.settings[folder])
                if last and folder not in before.sealed:
                    done += _without_commands(_todo(folder), before.todos.get(folder, []))
        for pointer in survey.pointers:
            if (target := _target(pointer)) != before.pointers.get(pointer) and not harmless(target):
                done += _disable(pointer)
        for path, was in before.guarded.items():
            now = Guarded.at(path)
            if (was.link is not None and now.link != was.link) or now.parent != was.parent:
                done += _disable(path)
                with suppress(OSError):
                    os.symlink(was.link, path) if was.link else None
            for file in files_at(path) if before.copies else ():
                if file.read_bytes() != before.copies.get(file):
                    done += _replace(file, before.copies.get(file))
        return done

    def repositories(self) -> list[Path]:
        with self._lock:
            return self._surveyor.survey().repositories

    def _unsafe(self, folder: Path) -> list[Setting]:
        return [
            it
            for it in self.config.local(folder)
            if not _HARMLESS.fullmatch(it.key)
            and not (it.key == "core.worktree" and (folder / it.value).resolve().is_relative_to(self.cwd))
        ]

    def _drop_settings(self, folder: Path, allowed: Collection[Setting]) -> list[Disabled]:
        """Removes unsafe settings. A comment keeps each one, since it may be the user's."""
        config, dropped = folder / "config", [it for it in self._unsafe(folder) if it not in allowed]
        if not (dropped or (config.is_symlink() and not allowed)):
            return []
        if not dropped or (text := self.config.without(folder, dropped)) is None:
            return _replace(config, head(config) * (not dropped))
        lines = [shlex.join(["git", "config", "--file", str(config), "--add", *it[1:]]) for it in dropped]
        note = "\n".join(
            ["", "Segue's sandbox removed settings. If they were yours, restore them with:", *lines]
        )
        text += os.fsencode(note.replace("\n", "\n# ") + "\n")
        try:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as new:
                new.write(text)
                os.fchmod(new.fileno(), config.stat().st_mode)
            os.replace(new.name, config)
        except OSError:
            return _replace(config, text)
        return [Disabled(config, line) for line in lines]


def _hooks(folder: Path) -> list[Path]:
    hooks = folder / "hooks"
    found = [hooks] if hooks.is_symlink() else hooks.iterdir() if hooks.is_dir() else ()
    return [hook for hook in found if hook.suffix not in (".sample", DISABLED)]


def _target(pointer: Path) -> Path | None:
    return git_folders.pointer(pointer) if pointer.is_file() else Path(os.path.realpath(pointer))


def _identity(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_ino}-{omissions.born(os.path.realpath(path), status) or 0}"


def _todo(folder: Path) -> Path:
    return folder / "rebase-merge" / "git-rebase-todo"


def _without_commands(todo: Path, known: list[bytes]) -> list[Disabled]:
    """Comments out new `exec` lines, which `git rebase --continue` would run."""
    old = head(todo)
    new = _TODO_EXEC.sub(lambda line: line[0] if line[0] in known else b"# " + line[0], old)
    return _replace(todo, new) if new != old else []


def _disable(path: Path) -> list[Disabled]:
    if not os.path.lexists(path):
        return []
    renamed = path.with_name(path.name + DISABLED)
    while os.path.lexists(renamed):
        renamed = renamed.with_name(renamed.name + DISABLED)
    with suppress(OSError):
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
        path.rename(renamed)
        return [Disabled(path, shlex.join(["mv", str(renamed), str(path)]))]
    return []


def _replace(file: Path, content: bytes | None) -> list[Disabled]:
    mode = file.stat().st_mode if file.exists() else 0o644
    done = _disable(file)
    if content is not None:
        with (
            suppress(OSError),
            open(file, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as opened,
        ):
            opened.write(content)
    return done
