"""These verbs show what a session changed in its directory: as a diff, or as one file's history."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.config.env_files import is_env_file
from orchestrator.config.keys import Keys
from orchestrator.config.local_settings import may_be_settings
from orchestrator.config.text_files import checked_text
from orchestrator.files import env_history, git_folders, omitted_folders
from orchestrator.files.clean_patch import LEFT_OUT, cleaned
from orchestrator.files.git_config import GitConfig, run_by_hooks
from orchestrator.files.git_restore import moves
from orchestrator.files.ignoring import top_of
from orchestrator.files.merging import joined, patch
from orchestrator.files.repository import Repository
from orchestrator.files.sandbox import notices
from orchestrator.model.changes import Change, Changes, files_in, ref_name, unpacked
from orchestrator.model.errors import BadInput
from orchestrator.model.text import visible
from orchestrator.queries.changes import (
    SessionSteps,
    changes_of,
    net_changes,
    not_covered,
    overwritten_so_far,
    session_steps,
)
from orchestrator.session.events import FilesChanged
from orchestrator.session.fold import decode
from orchestrator.session.rewinding import named
from orchestrator.system.home import checkpoints
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed
from orchestrator.verbs.verb import Data, SessionRequest

REDACTED = "Secrets were taken out of the patch, so it does not apply as it is."


@dataclass(frozen=True)
class ChangedFile:
    path: str
    """Relative to the session's directory. A byte that is not UTF-8 is written as `\\xNN`."""
    change: Literal["added", "modified", "deleted"]


def changed_files(changes: Changes) -> list[ChangedFile]:
    return [ChangedFile(as_text(path), changes[path].kind) for path in files_in(changes)]


def as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def repository_of(connection: Connection, work: SessionSteps) -> Repository:
    return Repository.of(checkpoints(connection.home), work.directory)


def from_directory(connection: Connection, work: SessionSteps, here: str, path: str) -> str:
    """Returns `path` relative to the session's directory.

    It is resolved from `here` if that leads into the directory, and otherwise from the directory itself.
    """
    real = os.path.normpath if connection.token else os.path.realpath  # Do not reveal a server's links.
    paths = [
        os.path.relpath(Path(real(given.parent), given.name), work.directory)
        for given in (Path(work.directory, here, path), Path(work.directory, path))
    ]
    return paths[paths[0].split("/")[0] == ".."]


def time_of(connection: Connection, work: SessionSteps, seq: int) -> float:
    session = work.family[0]
    if not 0 <= seq <= session.seq:
        raise BadInput(f"Session {session.id} has events 1 to {session.seq}, and no event {seq}.")
    return connection.archive.reader.events(session.id, seq - 1, seq)[0].at if seq else 0


class Diff(Data):
    session: str
    files: list[ChangedFile]
    not_covered: list[str]
    """Warnings about what may also have changed, and what changed but is not in the patch."""
    patch: bytes
    """A patch for `git apply` or, with `stat`, a table of how much each file changed."""
    git: list[str] = []
    """What happened to branches, tags, the stash and whole repositories."""

    @property
    def notes(self) -> list[str]:
        """The sentences to show beside the patch."""
        nothing = "The patch is empty." if self.not_covered else "No file was changed."
        return self.not_covered if self.files or self.git else [nothing, *self.not_covered]


class ReadDiff(SessionRequest, access="read"):
    """Returns what the session and its sub-agents changed, apart from what was rewound."""

    since: Allowed[int] = 0
    stat: Allowed[bool] = False

    def handle(self, connection: Connection) -> Diff:
        archive = connection.archive
        work = session_steps(archive, session := archive.resolve(self.session))
        at, directory = time_of(connection, work, self.since), Path(work.directory)
        found = net_changes(archive, work, self.since, at, connection.env)
        gaps = not_covered(work, self.since, at, overwritten_so_far(archive, work, connection.env))
        steps = [changes for step, changes in found.steps if not step.idle]
        unsure = [changes for step, changes in found.steps if step.idle]
        for parts, beside in (
            (unsure, "a background job"),
            ([it for _, it in found.disputed], "another session"),
        ):
            if paths := sorted({path for changes in parts for path in files_in(changes)}):
                gaps.append(f"Not in the patch, since they changed while {beside} ran: {named(paths)}.")
        deep = omitted_folders.changed_during(repository_of(connection, work), work.after(self.since, at))
        if paths := [path for path in deep if not any(path in changes for changes in steps)]:
            gaps.append(f"Not in the patch, as changed but not recorded: {named(paths)}.")
        touched = {it for _, each in found.steps for it in files_in(each) if not _is_routine(each[it])}
        if hooked := run_by_hooks(directory, sorted({*touched, *deep}), connection.env):
            gaps.append(
                f"Your git hooks run these, with your rights: {named(hooked)}. "
                "Read or reinstall them before you commit, or commit with --no-verify."
            )
        if waiting := [
            it for each in work.family for it in notices.waiting(archive.home / "scratch" / each.id)
        ]:
            gaps += map(secrets_of(connection, work).scrub, waiting)
        if not steps:
            return Diff(session=session, files=[], not_covered=gaps, patch=b"")
        with repository_of(connection, work).borrowed() as repository:
            whole, mixed = joined(repository, steps)
            changes = {path: whole[path] for path in files_in(whole) if not _is_routine(whole[path])}
            shown = {path: it for path, it in changes.items() if not (it.ignored or it.omitted)}
            text = patch(
                repository, shown, prefix_of(repository, directory), *(["--stat=100"] if self.stat else [])
            )
            clean, left_out, redacted = cleaned(text, secrets_of(connection, work), repository)
        if others := [f"{path} ({it.kind})" for path, it in changes.items() if path not in shown]:
            gaps.append(f"Not in the patch, as ignored by git or not recorded: {named(others)}.")
        if git := list(map(visible, moves(whole))):
            gaps.append(f"In git: {named(git)}.")
        gaps += _about_commits(directory, whole, connection.env)
        if mixed:
            gaps.append(
                f"The agent built on someone else's edits, so the patch has those too: {named(mixed)}."
            )
        if left_out:
            gaps.append(LEFT_OUT.format(named(left_out)))
        if redacted:
            gaps.append(REDACTED)
        return Diff(session=session, files=changed_files(changes), not_covered=gaps, patch=clean, git=git)


def prefix_of(repository: Repository, directory: Path) -> str:
    """`git apply` takes a patch's paths from the top of the repository, wherever it is run."""
    top = top_of(repository, directory) if directory.is_dir() else directory
    return f"{directory.relative_to(top)}/".removeprefix("./")


def _about_commits(directory: Path, changes: Changes, env: Mapping[str, str]) -> Iterator[str]:
    """Says what the patch does not show of the session's commits, and how to read those not checked out."""
    if not (git := git_folders.find(directory)):
        return
    config, inside = GitConfig(env), f"{os.path.relpath(git.common, directory)}/"
    for path, change in changes.items():
        if not (
            change.new and change.ref and path.startswith((f"{inside}refs/heads/", f"{inside}refs/tags/"))
        ):
            continue
        commits, name = f"HEAD..{change.new.object[:12]}", visible(ref_name(path, inside))
        if config.ask(git.own, "rev-list", "-1", commits, "--"):
            yield f"The commits of {name} are not checked out. `git log -p {commits}` shows them."
            if hooks := sorted({it.path for it in config.versions(git.own, config.tracked(git), [commits])}):
                yield f"They change what your git runs: {named(hooks)}. Read them before a checkout or merge."
        elif (branch := path.removeprefix(f"{inside}refs/heads/")) != path:
            before = [change.old.object] if change.old else [f"--exclude={branch}", "--branches", "--remotes"]
            log = "log", "-z", "--format=", "--name-only", "--no-renames", "--diff-filter=A"
            added = config.ask(git.own, *log, change.new.object, "--not", *before, "--") or ""
            paths = {os.path.relpath(git.top / it, directory) for it in added.split("\0") if it}
            if swept := [it for it in paths - changes.keys() if os.path.lexists(directory / it)]:
                swept.sort(key=lambda it: (not is_env_file(it), not may_be_settings(it), it))
                yield f"Its commits on {name} add files of yours to git: {named(swept)}. Check before a push."


def _is_routine(change: Change) -> bool:
    return change.omitted == "cache" and change.new is not None


def secrets_of(connection: Connection, work: SessionSteps) -> Keys:
    state = work.family[0]
    keys = Keys(state.setup.team, connection.env, folders=[work.directory])
    env_history.add_secrets(repository_of(connection, work), keys)
    return keys


@dataclass(frozen=True)
class Replaced:
    path: str
    """Absolute."""
    text: str | None
    """None if there was no such file."""


class ReadReplaced(SessionRequest, access="read"):
    """Returns the text that a file had before a step changed it, without secrets."""

    seq: Allowed[int]
    """The step's `files_changed` event."""
    path: Allowed[str]

    def handle(self, connection: Connection) -> Replaced:
        archive = connection.archive
        work = session_steps(archive, session := archive.resolve(self.session))
        events = map(decode, archive.reader.events(session, self.seq - 1, self.seq))
        blob = next((it.changes for it in events if isinstance(it, FilesChanged)), None)
        path = from_directory(connection, work, "", self.path)
        change = unpacked(archive.reader.blob(blob)).get(path) if blob else None
        if change is None or (change.old and not change.old.regular):
            raise BadInput(f"No earlier text of {visible(self.path)} was recorded at event {self.seq}.")
        if change.old is None:
            return Replaced(os.path.join(work.directory, path), None)
        if change.ignored and connection.token:
            raise BadInput(f"{visible(self.path)} is ignored by git, so a server does not show it.")
        data = repository_of(connection, work).run("cat-file", "blob", change.old.object)
        keys = secrets_of(connection, work)
        if is_env_file(path) or may_be_settings(path):
            keys.learn(data, path)
        return Replaced(os.path.join(work.directory, path), keys.scrub(checked_text(data, path)))


@dataclass(frozen=True)
class FileCall:
    session: str
    seq: int
    change: Literal["added", "modified", "deleted"]
    tool: str
    arguments: str
    taken_back: bool


@dataclass(frozen=True)
class FileHistory:
    path: str
    calls: list[FileCall]
    not_covered: list[str]


class ExplainFile(SessionRequest, access="read"):
    """Lists the tool calls that changed a file, or anything in a folder."""

    path: Allowed[str]
    here: Allowed[str] = ""
    """The caller's directory, for `from_directory`."""

    def handle(self, connection: Connection) -> FileHistory:
        archive = connection.archive
        work = session_steps(archive, archive.resolve(self.session))
        path = from_directory(connection, work, self.here, self.path)
        calls = []
        for step in work.steps:
            changes = changes_of(archive, step)
            inside = any(path == "." or each.startswith(f"{path}/") for each in changes)
            if (path in changes and changes[path].old != changes[path].new) or inside:
                kind = changes[path].kind if path in changes else "modified"
                other = "background job" if step.before.background else "external agent"
                made = [(call.name, call.arguments) for call in step.calls] or [(other, "{}")]
                gone = step.ref in work.taken_back
                calls += [FileCall(step.session, step.seq, kind, *call, gone) for call in made]
        return FileHistory(path, calls, not_covered(work, 0, 0))
