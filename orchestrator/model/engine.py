"""What verbs need of the engine, whether it is a process of its own or a thread of the caller."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self

from eventstore.records import Envelope, ListingRow, Stored
from orchestrator.model.record import Record

ATTENTION = "attention"
"""Watched like a stream, it changes when any session comes to need a user or a user's program."""


class Delta(NamedTuple):
    """Text that a model is writing, from `offset` characters into its reply to `request`."""

    stream: str
    request: int
    offset: int
    text: str
    call: str = ""
    """If set, the text is instead what this tool call is printing, or else `THINKING` or `STALLED`."""


THINKING, STALLED = ":thinking", ":stalled"


class Erase(NamedTuple):
    """Deletes sessions for good. The one that was asked for comes first."""

    sessions: Sequence[str]
    home: Path
    """Where their scratch files and the engine's log are."""


class Relist(NamedTuple):
    """Makes the listing again from the log, and counts its rows."""


class Arrival(NamedTuple):
    """A session from a bundle, as it is to be stored. Its last event is the one that disarms it."""

    session: str
    events: Sequence[Stored]
    sources: Sequence[tuple[str, int]]
    blobs: Sequence[str]
    listing_row: ListingRow


class Install(NamedTuple):
    """Stores all of the sessions or none, and counts the events that were new."""

    arrivals: Sequence[Arrival]
    blobs: Mapping[str, bytes]


Job = Erase | Relist | Install
"""Work that needs the writer itself. Doing one twice does no harm."""

NodeState = Literal["joining", "ready", "silent", "refused"]


class BusyActor(Record):
    session: str
    pid: int
    node: str


class SpareActor(Record):
    pid: int
    node: str
    warm: bool


class NodeStatus(Record):
    id: str
    address: str
    state: NodeState
    problem: str | None
    log: bool
    actors: int
    sessions: int


class Queues(Record):
    running: int
    queued: int


class SharingEngine(Record):
    """One of the engines on a PostgreSQL database."""

    name: str
    streams: int
    """The sessions and batches that it has work for."""


class EngineStatus(Record):
    running: bool = False
    pid: int | None = None
    version: str | None = None
    ray_address: str | None = None
    store_pid: int | None = None
    actors: tuple[BusyActor, ...] = ()
    spare_actors: tuple[SpareActor, ...] = ()
    nodes: tuple[NodeStatus, ...] = ()
    queues: Queues = Queues.model_construct(running=0, queued=0)
    problem: str | None = None
    warning: str | None = None
    name: str | None = None
    """Among `engines`."""
    database: str | None = None
    """The PostgreSQL database that holds the log, without its password."""
    engines: tuple[SharingEngine, ...] = ()


class Watch(Protocol):
    """Live text and signs of change for some streams. The log stays the truth: these are only hints."""

    problem: str | None
    """Why the engine can write nothing at present, as of the last poll."""

    def poll(self, timeout: float) -> list[Delta]:
        """Returns early when text comes, a watched stream commits, or the engine comes or goes."""

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


class Engine(Protocol):
    """Threads can share one. `send`, `resume`, `maintain` and `up` start the engine if they must."""

    def send(
        self,
        envelopes: Sequence[Envelope],
        *,
        blobs: Mapping[str, bytes] = {},
        env: Mapping[str, str] | None = None,
        fallback_env: Mapping[str, str] | None = None,
    ) -> None:
        """Returns once the commands are on disk. The blobs belong to the first command's stream.

        `env` replaces the environment of the commands' streams. `fallback_env` serves only those for which
        the engine has none, neither their own nor an ancestor's.
        """

    def resume(self, stream: str, env: Mapping[str, str]) -> None:
        """Replaces a stream's environment, and wakes the stream if it owes work."""

    def maintain(self, job: Job) -> int:
        """Does a job between commits, and returns its count. It is done again if the engine dies in it."""

    def watch(self, streams: Iterable[str]) -> Watch: ...

    def running(self) -> bool: ...

    def stopped(self) -> bool:
        """Whether `down` came after the last start. Those who only wait must not undo that."""

    def status(self) -> EngineStatus: ...

    def up(self, ray_address: str | None = None) -> None:
        """Returns when a session could start at once."""

    def down(self) -> None:
        """Returns when the engine is gone. Interrupted work goes on at its next start."""
