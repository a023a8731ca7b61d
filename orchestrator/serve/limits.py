"""These classes hold the HTTP server's limits on body size, concurrency and request rate."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.serve.problems import Refused
from orchestrator.tokens.register import Token


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32_000_000
    streams: int = 2_000
    calls: int = 400
    """The most verbs that run at once, each in a thread."""
    requests_per_minute: int = 6_000
    """The limit for each token."""

    @property
    def bytes_held(self) -> int:
        """The memory for the bodies of all running requests."""
        return max(32 * self.body_bytes, 1_000_000_000)


@dataclass
class Slots:
    """A limit that tokens share. A token gets more only while it holds less than is free.

    So one token gets half at most, two busy ones settle at a third each, and a newcomer finds room.
    """

    what: str
    most: int
    taken: int = 0
    _held: Counter[str] = field(default_factory=Counter)

    @property
    def with_reserve(self) -> int:
        """The limit for admin tokens, which must get in when all the others are busy."""
        return self.most + math.ceil(self.most / 10)

    def require_room(self, token: Token) -> None:
        free = (self.with_reserve if token.scope == "admin" else self.most) - self.taken
        if free <= 0:
            raise Refused(429, f"The server has its limit of {self.most:,} {self.what}.", retry_after=1)
        if self._held[token.id] >= free:
            share = f"This token has its share of the server's {self.most:,} {self.what}."
            raise Refused(429, share, retry_after=1)

    @contextmanager
    def take(self, token: Token, amount: int = 1) -> Iterator[None]:
        self.require_room(token)
        self.taken += amount
        self._held[token.id] += amount
        try:
            yield
        finally:
            self.taken -= amount
            self._held[token.id] -= amount


@dataclass
class RateLimit:
    """Limits each token's request rate, and allows a burst of one minute's requests."""

    per_minute: int
    _paid_until: dict[str, float] = field(default_factory=dict)

    def spend(self, token: str) -> None:
        now = time.monotonic()
        until = max(self._paid_until.get(token, now), now) + 60 / self.per_minute
        if (early := until - now - 60) > 1e-6:
            raise Refused(429, f"A token may make {self.per_minute:,} requests a minute.", math.ceil(early))
        self._paid_until[token] = until
