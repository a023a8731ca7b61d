"""Defines the interfaces through which a running session reaches the store and its host process."""

from collections.abc import Awaitable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from eventstore.records import Activation, Amount, BudgetRefusal, Commit, Envelope, InboxEntry, StoredEvent
from orchestrator.model.answers import Failure, ModelResponse
from orchestrator.model.remote import RemoteCall, RemoteResult
from orchestrator.model.team import ModelConfig


class Ticket(NamedTuple):
    """Reserves a slot under an endpoint's rate limit for one request."""

    endpoint: str
    per_minute: float | None


class Committed(NamedTuple):
    arrived: Sequence[InboxEntry]
    """Commands that came after `Commit.seen`."""
    delays: Sequence[float]
    """Seconds to wait before each ticket's request."""
    watched: bool
    """Whether anyone is watching this stream's live text."""


class Store(Protocol):
    """A write waits while the disk is full, and raises `Stale` if another process took the stream over."""

    async def activate(self, stream: str, known: bytes | None = None, snapshot: str = "") -> Activation: ...

    async def commit(self, commit: Commit, tickets: Sequence[Ticket] = ()) -> Committed: ...

    async def enqueue(self, envelopes: Sequence[Envelope]) -> list[str]:
        """Sends commands outside any commit, for a process that no longer writes its stream."""

    async def inbox(self, stream: str, after: int) -> Sequence[InboxEntry]: ...

    async def reserve(
        self, stream: str, epoch: int, number: int, budgets: Mapping[str, Amount], need: Amount
    ) -> BudgetRefusal | None: ...

    async def lineage(self, stream: str, upto: int) -> Mapping[str, Sequence[StoredEvent]]:
        """Returns the stream's events up to `upto`, and those of every stream that it refers to."""

    async def events_from(self, stream: str, type: str) -> Sequence[StoredEvent]: ...

    async def blob(self, name: str) -> bytes: ...

    async def topic(self, name: str) -> Sequence[StoredEvent]: ...

    async def topic_of(self, name: str, owner: str) -> Sequence[StoredEvent]:
        """Returns the topic's events in the sessions that a token started."""

    async def slow(self, endpoint: str, seconds: float) -> None:
        """Delays every session's next request to an endpoint that answered 429."""

    async def watched(self) -> frozenset[str]:
        """Returns the streams that had a viewer a moment ago, on any engine."""

    def show(self, stream: str, request: int, offset: int, text: str, call: str = "") -> None:
        """Passes streaming text to viewers, without waiting. It is not stored."""


class ModelCall(NamedTuple):
    model: ModelConfig
    body: bytes
    key: str | None
    delay: float = 0
    """Seconds to wait first."""


class Host(Protocol):
    """The process that a session runs in."""

    @property
    def scratch(self) -> Path:
        """A private directory on this node, in which each session may have a subdirectory."""

    def scatter(self, calls: Sequence[ModelCall]) -> Sequence[Awaitable[ModelResponse | Failure]]:
        """Makes the calls in parallel on other workers. A dead worker gives a `lost` failure."""

    def expect_scatter(self) -> None:
        """A hint that a context is large enough for `scatter` to be needed soon."""

    async def run_remote(self, call: RemoteCall, env: Mapping[str, str]) -> RemoteResult:
        """Runs a remote tool once. Raises `Declined`, `TaskLost` or `TimeoutError`. Cancelling kills it."""
