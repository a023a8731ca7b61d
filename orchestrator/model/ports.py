"""What a running stream needs from the processes around it. `actors` provides both, over Ray."""

from collections.abc import Awaitable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from eventstore.records import Activation, Amount, Commit, Queued, Refusal, Stored
from orchestrator.model.answers import Answer, Failure
from orchestrator.model.team import Model


class Ticket(NamedTuple):
    """Asks for a turn to make one request to an endpoint."""

    endpoint: str
    per_minute: float | None


class Committed(NamedTuple):
    arrived: Sequence[Queued]
    """Letters that came after `Commit.seen`."""
    delays: Sequence[float]
    """Seconds to wait before each ticket's request."""
    watched: bool
    """Someone wants this stream's text as it is written."""


class Store(Protocol):
    """The log, wherever it is. A write waits while the disk is full, and raises `Stale` for a zombie."""

    async def activate(self, stream: str, known: bytes | None = None) -> Activation: ...

    async def commit(self, commit: Commit, tickets: Sequence[Ticket] = ()) -> Committed: ...

    async def inbox(self, stream: str, after: int) -> Sequence[Queued]: ...

    async def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> Refusal | None: ...

    async def lineage(self, stream: str, upto: int) -> Mapping[str, Sequence[Stored]]:
        """The stream's events up to `upto`, and those of every stream that it refers to."""

    async def blob(self, name: str) -> bytes: ...

    async def topic(self, name: str) -> Sequence[Stored]: ...

    async def slow(self, endpoint: str, seconds: float) -> None:
        """Holds back every session's next request to an endpoint that answered 429."""

    def show(self, stream: str, request: int, offset: int, text: str, call: str = "") -> None:
        """Passes streaming text to viewers, without waiting. It is not stored."""


class ModelCall(NamedTuple):
    model: Model
    body: bytes
    key: str | None
    delay: float = 0
    """Seconds to wait first."""


class Host(Protocol):
    """The process that a session runs in."""

    @property
    def scratch(self) -> Path:
        """A private directory on this node, under which each session may keep a directory of its own."""

    def scatter(self, calls: Sequence[ModelCall]) -> Sequence[Awaitable[Answer | Failure]]:
        """Makes the calls in parallel elsewhere. Each ends on its own; a dead worker is a `lost` failure."""

    def expect_scatter(self) -> None:
        """A hint that a context is large enough for `scatter` to be needed soon."""
