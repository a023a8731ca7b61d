"""Stores the todos, memories, tasks and plans of toolsets as notes in the event log."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.expand import expand_path
from orchestrator.config.values import Fields, Value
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


def read_path(value: Value, file: Path) -> Fields:
    """Reads the `path` that names shared notes. It is relative to the agent file."""
    if not (name := value.template().strip()):
        return {}
    if "$" in name or name.startswith("~"):
        return {"path": name, "working_dir": str(file.parent)}
    return {"path": os.path.normpath(file.parent / name)}


def shared_scope(kind: str, toolset: Toolset, place: Place) -> str:
    if toolset.path and toolset.working_dir:
        path = os.path.join(toolset.working_dir, expand_path(toolset.path, place.env))
        return f"{kind}:{os.path.normpath(path)}"
    return f"{kind}:{toolset.path}" if toolset.path else ""


def checked_note(text: str) -> str:
    if not 0 < len(text := text.strip()) <= TEXT_LIMIT:
        raise ToolError(f"The text must have from 1 to {TEXT_LIMIT:,} characters.")
    return text
