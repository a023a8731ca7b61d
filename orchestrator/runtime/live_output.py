"""This module streams a running tool's output to the clients that watch the session."""

import asyncio

from orchestrator.runtime.active import ActiveSession

_SHOW_EVERY = 0.1
_BURST = 16_000
"""The most characters sent in one interval. Of longer output, viewers get the end."""


class LiveOutput:
    def __init__(self, active: ActiveSession, call: str) -> None:
        self._active, self._call = active, call
        self._printed = 0
        self._unshown = ""

    def add(self, text: str) -> None:
        if not self._unshown:
            asyncio.get_running_loop().call_later(_SHOW_EVERY, self._show)
        self._unshown = (self._unshown + text)[-_BURST:]
        self._printed += len(text)

    def _show(self) -> None:
        state, text, self._unshown = self._active.state, self._unshown, ""
        # Sent whether or not anyone watched at the last commit, since a command can run for minutes.
        if self._call in state.calls:
            offset, shown = self._printed - len(text), self._active.keys.scrub(text)
            self._active.journal.store.show(state.id, state.requests.sent, offset, shown, call=self._call)
