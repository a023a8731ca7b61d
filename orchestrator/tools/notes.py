"""Stores the todos, memories, tasks and plans of toolsets as notes in the event log."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.expand import expand_path
from orchestrator.config.values import Fields, Section
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Note, NoteKind, Output, Place
from orchestrator.tools.tool import ToolError

TEXT_LIMIT = 10_000
COUNT_LIMIT = 1_000


@dataclass(frozen=True)
class Notebook:
    place: Place
    kind: NoteKind
    scope: Callable[[], str]
    """Evaluated at each call, since a path may hold a variable that is not set."""

    async def current(self) -> dict[str, Note]:
        """Returns the notes by key, in the order in which they were first written."""
        latest = {note.key: note for note in await self.place.notes(self.scope()) if note.kind == self.kind}
        return {key: note for key, note in latest.items() if note.status != "deleted"}

    def new(self, text: str, current: dict[str, Note]) -> Note:
        """Creates a note and adds it to `current`."""
        if len(current) >= COUNT_LIMIT:
            raise ToolError(f"There are {COUNT_LIMIT:,} {self.kind} entries, the limit. Delete some first.")
        # Not a counter, because sessions that share a scope write at the same time.
        key = secrets.token_hex(5)
        current[key] = Note(kind=self.kind, scope=self.scope(), key=key, text=checked_note(text))
        return current[key]

    def find(self, key: str, current: dict[str, Note]) -> Note:
        if (note := current.get(key.strip())) is None:
            raise ToolError(f"There is no {self.kind} with the id {key}. List them to see the ids.")
        return note

    async def delete(self, key: str) -> Output:
        note = self.find(key, await self.current())
        deleted = note.model_copy(update={"text": "", "status": "deleted"})
        return Output(f"Deleted {note.key}.", notes=(deleted,))


def read_sharing(keys: Section, file: Path) -> Fields:
    """Reads who shares the notes: the `path` that names them, relative to the agent file, and their owner."""
    labels = keys["owner_labels"]
    owner: Fields = {"owner_labels": labels.names()} if labels.given else {}
    if not (name := keys["path"].template().strip()):
        return owner
    if "$" in name or name.startswith("~"):
        return owner | {"path": name, "working_dir": str(file.parent)}
    return owner | {"path": os.path.normpath(file.parent / name)}


def owner_suffix(token: str | None, labels: Mapping[str, str]) -> str:
    """Returns the end of an owner's scopes. Stored notes rely on it being empty without an owner."""
    if token is None and not labels:
        return ""
    return "\n" + hashlib.sha256(json.dumps([token, sorted(labels.items())]).encode()).hexdigest()[:32]


def shared_scope(kind: str, toolset: Toolset, place: Place) -> str:
    path = toolset.path or str(place.cwd)
    if toolset.path and toolset.working_dir:
        path = os.path.normpath(os.path.join(toolset.working_dir, expand_path(toolset.path, place.env)))
    counted = toolset.owner_labels
    labels = {key: value for key, value in place.owner().items() if counted is None or key in counted}
    return f"{kind}:{path}{owner_suffix(place.token, labels)}"


def sharing_warnings(toolset: Toolset, place: Place) -> tuple[str, ...]:
    """A label such as `ticket` would give every session an empty memory, so the user is warned."""
    if toolset.owner_labels is not None or (owner := place.owner()).keys() <= {"user"}:
        return ()
    return (
        f"The {toolset.type} toolset shares only with sessions that have the same {', '.join(owner)}. "
        "Its `owner_labels` can name the labels that count.",
    )


def checked_note(text: str) -> str:
    if not 0 < len(text := text.strip()) <= TEXT_LIMIT:
        raise ToolError(f"The text must have from 1 to {TEXT_LIMIT:,} characters.")
    return text
