"""Seeing what a session did to the files in its directory."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.files.checkpoints import top_of
from orchestrator.files.merging import joined, patch
from orchestrator.files.repository import Repository
from orchestrator.model.changes import Changes, files_in
from orchestrator.model.errors import BadInput
from orchestrator.queries.changes import Work, changes_of, not_covered, work_of
from orchestrator.session.rewinding import named
from orchestrator.system.home import checkpoints
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, SessionRequest


@dataclass(frozen=True)
class ChangedFile:
    path: str
    """From the session's directory. A byte that is not UTF-8 is written as `\\xNN`."""
    change: Literal["added", "modified", "deleted"]


def changed_files(changes: Changes) -> list[ChangedFile]:
    return [
        ChangedFile(os.fsencode(path).decode(errors="backslashreplace"), changes[path].kind)
        for path in files_in(changes)
    ]


def repository_of(connection: Connection, work: Work) -> Repository:
    return Repository.of(checkpoints(connection.home), work.directory)


def time_of(connection: Connection, work: Work, seq: int) -> float:
    session = work.family[0]
    if not 0 <= seq <= session.seq:
        raise BadInput(f"Session {session.id} has events 1 to {session.seq}, and no event {seq}.")
    return connection.archive.reader.events(session.id, seq - 1, seq)[0].at if seq else 0


class Diff(Data):
    session: str
    files: list[ChangedFile]
    not_covered: list[str]
    """In sentences, what may have changed too."""
    patch: bytes
    """For `git apply`, or with `stat` a table of how much each file changed."""


class ReadDiff(SessionRequest):
    """What the session and its sub-agents changed, and have not had taken back."""

    access = "read"
    since: int = 0
    stat: bool = False

    def handle(self, connection: Connection) -> Diff:
        archive = connection.archive
        work = work_of(archive, session := archive.resolve(self.session))
        at, directory = time_of(connection, work, self.since), Path(work.directory)
        steps = [changes_of(archive, step) for step in work.after(self.since, at) if step.after.changes]
        gaps = not_covered(work, self.since, at)
        if not steps:
            return Diff(session=session, files=[], not_covered=gaps, patch=b"")
        with repository_of(connection, work).borrowed() as repository:
            changes, mixed = joined(repository, steps)
            # `git apply` takes a patch's paths from the top of the repository, wherever it is run.
            top = top_of(repository, directory) if directory.is_dir() else directory
            prefix = f"{directory.relative_to(top)}/".removeprefix("./")
            text = patch(repository, changes, prefix, *(["--stat=100"] if self.stat else []))
        if mixed:
            gaps.append(
                f"The agent built on someone else's edits, so the patch has those too: {named(mixed)}."
            )
        return Diff(session=session, files=changed_files(changes), not_covered=gaps, patch=text)


@dataclass(frozen=True)
class FileCall:
    session: str
    seq: int
    change: Literal["added", "modified", "deleted"]
    tool: str
    arguments: str
    taken_back: bool


@dataclass(frozen=True)
class FileStory:
    path: str
    calls: list[FileCall]
    not_covered: list[str]


class ExplainFile(SessionRequest):
    """The calls that changed a file, or anything in a folder."""

    access = "read"
    path: str
    here: str = ""
    """Where `path` starts from, if that leads into the session's directory. Otherwise it starts there."""

    def handle(self, connection: Connection) -> FileStory:
        archive = connection.archive
        work = work_of(archive, archive.resolve(self.session))
        real = os.path.normpath if connection.token else os.path.realpath  # A server's links are its own.
        paths = [
            os.path.relpath(Path(real(given.parent), given.name), work.directory)
            for given in (Path(work.directory, self.here, self.path), Path(work.directory, self.path))
        ]
        path = paths[paths[0].split("/")[0] == ".."]
        calls = []
        for step in work.steps:
            changes = changes_of(archive, step)
            inside = any(path == "." or each.startswith(f"{path}/") for each in changes)
            if path in changes or inside:
                kind = changes[path].kind if path in changes else "modified"
                made = [(call.name, call.arguments) for call in step.calls] or [("external agent", "{}")]
                gone = step.ref in work.taken_back
                calls += [FileCall(step.session, step.seq, kind, *call, gone) for call in made]
        return FileStory(path, calls, not_covered(work, 0, 0))
