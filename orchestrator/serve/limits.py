"""These classes hold the HTTP server's limits on body size, concurrency and request rate."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.serve.problems import Refused


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32_000_000
    streams: int = 1_000
    calls: int = 200
    """The most verbs that run at once, each in a thread."""
    requests_per_minute: int = 6_000
    """The limit for each token."""


@dataclass
class Slots:
    what: str
    most: int
    taken: int = 0

    def require_one(self) -> None:
        if self.taken >= self.most:
            raise Refused(429, f"The server has its limit of {self.most:,} {self.what}.", retry_after=1)

    @contextmanager
    def take(self) -> Iterator[None]:
        self.require_one()
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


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
