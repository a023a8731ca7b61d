"""`StreamChanges` tells a verb which of many streams have changed, at a cost that follows the changes."""

import time
from collections.abc import Collection

from eventstore.records import Head
from orchestrator.model.engine import Delta, Watch
from orchestrator.queries.archive import Archive
from orchestrator.verbs.connection import POLL

_SECONDS_A_STREAM = 0.001
"""The time between comparisons of all heads grows with their number, which bounds the CPU use."""


class StreamChanges:
    """The engine's notices are only hints, so it also compares the streams' heads from time to time."""

    def __init__(self, archive: Archive, watch: Watch) -> None:
        self._archive, self._watch = archive, watch
        self._heads: dict[str, Head | None] = {}
        self._revision: object = None
        self._compared = time.monotonic()

    def change(self, added: Collection[str], dropped: Collection[str] = ()) -> None:
        """Read a stream after adding it. Only later changes are sure to be reported."""
        if added or dropped:
            self._watch.change(added, dropped)
        for stream in dropped:
            self._heads.pop(stream, None)
        self._heads |= dict.fromkeys(added)

    def poll(self, wake: int | None = None) -> tuple[set[str], list[Delta]]:
        """Waits briefly, and returns the streams that may have changed, and any live text."""
        deltas = self._watch.poll(POLL, wake)
        changed = self._watch.take_changed()
        if time.monotonic() - self._compared >= max(POLL, _SECONDS_A_STREAM * len(self._heads)):
            changed |= self._compare_heads()
            self._compared = time.monotonic()
        return changed, deltas

    def _compare_heads(self) -> set[str]:
        reader = self._archive.open()
        if reader is None or self._revision == (revision := reader.revision()):
            return set()
        heads = reader.heads(self._heads)
        changed = {stream for stream, head in self._heads.items() if heads.get(stream) != head}
        self._revision = revision
        self._heads |= {stream: heads.get(stream) for stream in changed}
        return changed
