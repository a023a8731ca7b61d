"""What the runner asks of a model API."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from orchestrator.model.items import Entry, Reply, Usage
from orchestrator.model.record import Record

Stop = Literal["end", "tools", "length", "pause", "refusal", "schema", "window"]
"""`length`: cut by max_tokens. `pause`: call again to go on. `window`: the context filled in mid-reply."""

FailureKind = Literal["overflow", "thinking", "rate_limit", "transient", "auth", "invalid", "lost"]
"""`thinking`: a signature was refused. `lost`: interrupted or crashed while the call was open."""

OnDelta = Callable[[str], None]


class Answer(Record):
    reply: Reply
    stop: Stop
    usage: Usage | None = None


class Failure(Record):
    kind: FailureKind
    message: str
    refused: bool = False
    """The server certainly did no billable work: it answered with an error status, or was never reached."""
    usage: Usage | None = None
    retry_after: float | None = None
    window: int | None = None
    """The limit that an overflow message named."""


class Encoder(Protocol):
    """Turns views into request bodies for one frozen prompt. A view that only grew costs what it added."""

    def encode(self, view: Sequence[Entry]) -> bytes: ...
