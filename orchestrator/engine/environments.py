"""`Environments` remembers the environment variables that callers sent for each session.

They hold API keys, so they are kept only in memory. It only collects them: a session picks its own from among
them by its fingerprint (`runtime/environment.py`).
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eventstore.codec import pack, unpack
from orchestrator.model.fingerprint import HOLDER, SERVER

_GIVEN, _OFFERED, _SERVERS = 6, 3, 8
"""How many environments are kept for a stream, of each kind, and how many of servers."""


class _Held(NamedTuple):
    holder: str
    variables: bytes
    """Packed without the holder, so that equal environments are stored once."""

    @classmethod
    def of(cls, env: Mapping[str, str]) -> "_Held":
        return cls(env.get(HOLDER, ""), pack({name: value for name, value in env.items() if name != HOLDER}))


class _Sent(NamedTuple):
    given: tuple[_Held, ...] = ()
    """Newest first. An older one may still be in use, by the turn that a message is queued behind."""
    offered: tuple[_Held, ...] = ()
    """Oldest first."""


def unpacked(packed: bytes) -> list[dict[str, str]]:
    """Reads what `Environments.of` returns."""
    return [unpack(variables) | ({HOLDER: holder} if holder else {}) for holder, variables in unpack(packed)]


class Environments:
    """An LRU cache of the environments that were sent for each stream."""

    def __init__(
        self,
        fallback: Mapping[str, str],
        sender: Callable[[str], str | None],
        max_streams: int = 20_000,
        max_bytes: int = 16 * 2**20,
    ) -> None:
        self._fallback = _Held.of(fallback)
        self._sender = sender
        self._max_streams, self._max_bytes = max_streams, max_bytes
        self._sent: OrderedDict[str, _Sent] = OrderedDict()
        self._servers: dict[str, _Held] = {}
        """Each server's latest environment. It replaces that server's earlier ones in every stream."""
        self._interned: dict[bytes, bytes] = {}
        self._users: Counter[bytes] = Counter()
        self.size = 0

    def give(self, streams: Sequence[str], env: Mapping[str, str]) -> None:
        """Makes it the streams' first choice."""
        new = self._receive(env)
        for stream in streams:
            given, offered = self._sent.get(stream, _Sent())
            self._keep(stream, _Sent((new, *_others(given, new))[:_GIVEN], offered))

    def offer(self, streams: Sequence[str], env: Mapping[str, str]) -> None:
        """Adds it behind those that the streams have."""
        new = self._receive(env)
        for stream in streams:
            given, offered = self._sent.get(stream, _Sent())
            if new not in given and new not in offered:
                self._keep(stream, _Sent(given, (*_others(offered, new)[: _OFFERED - 1], new)))

    def of(self, stream: str) -> bytes:
        """Returns the environments of a stream and its ancestors, then the engine's and the servers'."""
        line = list(self._line(stream))
        found = [each for sent in line for each in sent.given]
        found += [each for sent in line for each in sent.offered]
        found += [self._fallback, *self._servers.values()]
        return pack([list(it) for it in dict.fromkeys(self._servers.get(it.holder, it) for it in found)])

    def _line(self, stream: str) -> Iterator[_Sent]:
        passed = set()
        ancestor: str | None = stream
        while ancestor and ancestor not in passed:
            if ancestor in self._sent:
                self._sent.move_to_end(ancestor)
                yield self._sent[ancestor]
            passed.add(ancestor)
            ancestor = self._sender(ancestor)

    def _receive(self, env: Mapping[str, str]) -> _Held:
        holder, variables = _Held.of(env)
        held = _Held(holder, self._interned.get(variables, variables))
        if holder.startswith(SERVER):
            self._servers.pop(holder, None)
            self._servers = dict([*self._servers.items(), (holder, held)][-_SERVERS:])
        return held

    def _keep(self, stream: str, sent: _Sent) -> None:
        for _, variables in (*sent.given, *sent.offered):
            if not self._users[variables]:
                self._interned[variables] = variables
                self.size += len(variables)
            self._users[variables] += 1
        self._forget(stream)
        self._sent[stream] = sent
        while len(self._sent) > 1 and (len(self._sent) > self._max_streams or self.size > self._max_bytes):
            self._forget(next(iter(self._sent)))

    def _forget(self, stream: str) -> None:
        given, offered = self._sent.pop(stream, _Sent())
        for _, variables in (*given, *offered):
            self._users[variables] -= 1
            if not self._users[variables]:
                del self._users[variables], self._interned[variables]
                self.size -= len(variables)


def _others(held: Sequence[_Held], new: _Held) -> list[_Held]:
    return [each for each in held if each.holder != new.holder]
