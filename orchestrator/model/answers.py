"""What the runner asks of a model API."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from orchestrator.model.items import Entry, Reply, Usage
from orchestrator.model.record import Record

Stop = Literal["end", "tools", "length", "pause", "refusal", "schema", "window"]
"""`length`: cut by max_tokens. `pause`: call again to go on. `window`: the context filled in mid-reply."""

FailureKind = Literal[
    "overflow",
    "thinking",
    "item",
    "refusal",
    "empty",
    "rate_limit",
    "spend_limit",
    "transient",
    "auth",
    "invalid",
    "lost",
]
"""`thinking`: a signature was refused. `item`: an image or a result was. `refusal`: the model or a filter
would not go on. `empty`: the reply held nothing. `spend_limit`: the account may spend no more. `lost`: the
call was open at an interrupt or crash."""


class Piece(NamedTuple):
    """For watchers, while a call is open. A `notice` is Segue's own word, such as that it stalls."""

    text: str
    kind: Literal["text", "thinking", "notice"] = "text"


OnDelta = Callable[[Piece], None]


class Answer(Record):
    reply: Reply
    stop: Stop
    usage: Usage | None = None
    detail: str = ""
    """What the provider said of why it stopped."""


class Failure(Record):
    kind: FailureKind
    message: str
    refused: bool = False
    """The server certainly did no billable work: it answered with an error status, or was never reached."""
    usage: Usage | None = None
    retry_after: float | None = None
    window: int | None = None
    """The limit that an overflow message named."""
    unreached: bool = False
    """No connection could be made."""
    images: tuple[str, ...] = ()
    """The blobs of the images that were refused, if the server said which."""
    results: tuple[str, ...] = ()
    """The same for results, by their calls' ids."""


class Encoder(Protocol):
    """Turns views into request bodies for one frozen prompt. A view that only grew costs what it added."""

    def encode(self, view: Sequence[Entry]) -> bytes: ...
