"""`StoreMonitor` has the reads that a server makes for itself: to check tokens, and for its metrics."""

from collections.abc import Iterator, Mapping

from orchestrator.queries.archive import Archive
from orchestrator.queries.tokens import Tokens
from orchestrator.queries.usage import CallTail
from orchestrator.queries.usage import FinishedCall as FinishedCall
from orchestrator.tokens.register import Token
from orchestrator.transport.local import store_errors


class StoreMonitor:
    """Unlike a verb's reads, these do not wait for a database that has gone away."""

    def __init__(self, archive: Archive) -> None:
        self._archive = Archive(archive.home, archive.location, timeout=0)
        with store_errors():
            self._tokens, self._tail = Tokens(self._archive), CallTail(self._archive)
        self._archive.release()  # Other threads do the reading.

    def tokens(self) -> Mapping[str, Token]:
        """Returns the valid tokens, by digest."""
        with store_errors():
            return self._tokens.by_digest()

    def finished_calls(self) -> Iterator[FinishedCall]:
        """Yields the model calls that have ended since the last time. Only one thread may use this."""
        with store_errors():
            yield from self._tail.advance()

    def waiting_approvals(self) -> int:
        with store_errors():
            return sum(len(info.approvals) for info in self._archive.waiting())
