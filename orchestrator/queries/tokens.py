"""Reads the API tokens of `segue serve` from the store."""

from orchestrator.queries.archive import Archive
from orchestrator.tokens.register import EVENTS, STREAM, Register, Token, evolve


class Tokens:
    """Reads new events at each lookup, so a revocation takes effect at once. Threads can share this."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._known: tuple[int, Register, dict[str, Token]] = 0, Register(), {}

    def register(self) -> Register:
        return self._current()[1]

    def by_digest(self) -> dict[str, Token]:
        return self._current()[2]

    def _current(self) -> tuple[int, Register, dict[str, Token]]:
        known, reader = self._known, self._archive.open()
        if news := reader.events(STREAM, known[0]) if reader else []:
            register = known[1].copy()
            for stored in news:
                evolve(register, EVENTS.decode(stored.type, stored.version, stored.body))
            digests = {digest: token for token, digest in register.live.values()}
            known = self._known = news[-1].seq, register, digests
        return known
