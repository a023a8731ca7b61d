"""`Environments` remembers the environment variables that callers sent for each session.

They hold API keys, so they are kept only in memory.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence

from eventstore.codec import pack


class Environments:
    """An LRU cache of the latest environment for each stream, packed."""

    def __init__(
        self,
        fallback: Mapping[str, str],
        sender: Callable[[str], str | None],
        max_streams: int = 20_000,
        max_bytes: int = 16 * 2**20,
    ) -> None:
        self._fallback = pack(fallback)
        self._sender = sender
        self._max_streams, self._max_bytes = max_streams, max_bytes
        self._given: OrderedDict[str, bytes] = OrderedDict()
        self._interned: dict[bytes, bytes] = {}
        self._users: Counter[bytes] = Counter()
        self.size = 0

    def give(self, streams: Sequence[str], env: Mapping[str, str]) -> None:
        packed = pack(env)
        for stream in streams:
            self._forget(stream)
            if not self._users[packed]:
                self._interned[packed] = packed
                self.size += len(packed)
            self._users[packed] += 1
            self._given[stream] = self._interned[packed]
        while len(self._given) > 1 and (len(self._given) > self._max_streams or self.size > self._max_bytes):
            self._forget(next(iter(self._given)))

    def offer(self, streams: Sequence[str], env: Mapping[str, str]) -> None:
        """Like `give`, but only for the streams that have no environment."""
        self.give([stream for stream in streams if self._inherited(stream) is None], env)

    def of(self, stream: str) -> bytes:
        return self._inherited(stream) or self._fallback

    def _inherited(self, stream: str) -> bytes | None:
        """Returns the stream's own environment, or else that of its nearest ancestor that has one."""
        passed = set()
        ancestor: str | None = stream
        while ancestor and ancestor not in passed:
            if ancestor in self._given:
                self._given.move_to_end(ancestor)
                return self._given[ancestor]
            passed.add(ancestor)
            ancestor = self._sender(ancestor)
        return None

    def _forget(self, stream: str) -> None:
        if (packed := self._given.pop(stream, None)) is not None:
            self._users[packed] -= 1
            if not self._users[packed]:
                del self._users[packed], self._interned[packed]
                self.size -= len(packed)
