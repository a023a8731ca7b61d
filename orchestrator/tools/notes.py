"""Todos and memories have no store of their own: they are the notes in the log, folded."""

import secrets
from dataclasses import dataclass
from typing import Literal

from orchestrator.model.tools import Note, Place
from orchestrator.tools.tool import ToolError

TEXT_LIMIT = 10_000
COUNT_LIMIT = 1_000


@dataclass(frozen=True)
class Notebook:
    place: Place
    kind: Literal["todo", "memory"]
    scope: str

    async def current(self) -> dict[str, Note]:
        """By key, in the order in which they were first written."""
        latest = {note.key: note for note in await self.place.notes(self.scope) if note.kind == self.kind}
        return {key: note for key, note in latest.items() if note.status != "deleted"}

    def new(self, text: str, current: dict[str, Note]) -> Note:
        """A note, which is added to `current`."""
        if len(current) >= COUNT_LIMIT:
            raise ToolError(f"There are {COUNT_LIMIT:,} {self.kind} entries, the limit. Delete some first.")
        # Not a counter, because sessions that share a scope write at the same time.
        key = secrets.token_hex(5)
        current[key] = Note(kind=self.kind, scope=self.scope, key=key, text=worded(text))
        return current[key]

    def find(self, key: str, current: dict[str, Note]) -> Note:
        if (note := current.get(key.strip())) is None:
            raise ToolError(f"There is no {self.kind} with the id {key}. List them to see the ids.")
        return note


def worded(text: str) -> str:
    if not 0 < len(text := text.strip()) <= TEXT_LIMIT:
        raise ToolError(f"The text must have from 1 to {TEXT_LIMIT:,} characters.")
    return text
