"""`LiveReply` streams a reply's text and thinking to viewers, in batches.

While nobody watches, the text is held back. A viewer who comes in the middle gets it from the start.
"""

import asyncio
from collections import Counter
from itertools import groupby

from orchestrator.model.answers import Piece
from orchestrator.model.engine import STALLED, THINKING
from orchestrator.runtime.journal import Journal
from orchestrator.system.tasks import spawn

_SHOW_EVERY = 0.05
_ASK_EVERY = 0.25
_CHANNELS = {"text": "", "thinking": THINKING, "notice": STALLED}


class LiveReply:
    def __init__(self, journal: Journal, request: int) -> None:
        self._journal, self._request = journal, request
        self._shown = Counter[str]()
        self._unshown: list[Piece] = []
        self._due: asyncio.TimerHandle | None = None
        self._closed = False

    def add(self, piece: Piece) -> None:
        if piece.kind == "notice" and not self._journal.watched:
            self._show([piece])
            return
        self._unshown.append(piece)
        self._schedule()

    def close(self) -> None:
        """Stops looking for viewers."""
        self._closed = True

    def _schedule(self) -> None:
        if self._due is None:
            delay = (_SHOW_EVERY if self._shown else 0) if self._journal.watched else _ASK_EVERY
            self._due = asyncio.get_running_loop().call_later(delay, self._flush)

    def _flush(self) -> None:
        if self._journal.watched:
            pieces, self._unshown, self._due = self._unshown, [], None
            self._show(pieces)
        elif not self._closed and self._request in self._journal.state.requests.open:
            spawn(self._look_for_viewers())

    async def _look_for_viewers(self) -> None:
        if self._journal.state.id in await self._journal.store.watched():
            self._journal.watched = True
        self._due = None
        self._schedule()

    def _show(self, pieces: list[Piece]) -> None:
        state = self._journal.state
        for kind, run in groupby(pieces, lambda piece: piece.kind):
            text = "".join(piece.text for piece in run)
            if self._request in state.requests.open:
                self._journal.store.show(state.id, self._request, self._shown[kind], text, _CHANNELS[kind])
            self._shown[kind] += len(text)
