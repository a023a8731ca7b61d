"""Reads the API tokens of `segue serve` from the store."""

import math
import time
from typing import NamedTuple

from orchestrator.queries.archive import Archive
from orchestrator.tokens.register import (
    BROWSER_SECONDS,
    EVENTS,
    STREAM,
    Register,
    Token,
    credential,
    evolve,
)


class _Known(NamedTuple):
    seq: int
    register: Register
    by_digest: dict[str, Token]
    until: float
    """When the next browser's sign-in expires."""


class Tokens:
    """Reads new events at each lookup, so a revocation takes effect at once. Threads can share this."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._known = _Known(0, Register(), {}, math.inf)

    def register(self) -> Register:
        return self._current().register

    def by_digest(self) -> dict[str, Token]:
        """A token is also found by the `credential` of each browser that it has signed in."""
        return self._current().by_digest

    def _current(self) -> _Known:
        known, reader, now = self._known, self._archive.open(), time.time()
        news = reader.events(STREAM, known.seq) if reader else []
        if news or now >= known.until:
            register = known.register.copy()
            for stored in news:
                evolve(register, EVENTS.decode(stored.type, stored.version, stored.body))
            known = self._known = _indexed(known.seq + len(news), register, now)
        return known


def _indexed(seq: int, register: Register, now: float) -> _Known:
    found, until = dict[str, Token](), math.inf
    for name, (token, digest) in register.live.items():
        found[digest] = token
        for it in register.browsers.get(name, {}).values():
            if now < (expires := it.at + BROWSER_SECONDS):
                found[credential(it.cookie)] = found[credential(it.cookie, it.write_key)] = token
                until = min(until, expires)
    return _Known(seq, register, found, until)
