"""Defines the interface through which verbs use the engine, and the status that it reports."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self

from eventstore.records import Envelope, ListingRow, StoredEvent
from orchestrator.model.filters import SessionFilter
from orchestrator.model.record import Record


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
    """Deletes sessions permanently. The requested one comes first."""

    sessions: Sequence[str]
    home: Path
    """Where their scratch files and the engine's log are."""
    matching: SessionFilter | None = None
    """The filter that chose them. Those that it would no longer choose stay."""
    patient: bool = False
    """Their bytes may be left for a later `Scrub`, if the last one has just stalled the store."""


class Scrub(NamedTuple):
    """Removes the bytes that a patient or interrupted `Erase` left, once that is due."""

    home: Path


class Relist(NamedTuple):
    """Rebuilds the listing from the log, and counts its rows."""


class Arrival(NamedTuple):
    """A session from a bundle, ready to store. Its last event disables its agent and pending work."""

    session: str
    events: Sequence[StoredEvent]
    sources: Sequence[tuple[str, int]]
    blobs: Sequence[str]
    listing_row: ListingRow


class Install(NamedTuple):
    """Stores all of the sessions or none, and counts the events that were new."""

    arrivals: Sequence[Arrival]
    blobs: Mapping[str, bytes]


Job = Erase | Scrub | Relist | Install
"""A maintenance job that needs the store's writer. Each is idempotent."""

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
    """The number of sessions and batches that it has work for."""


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
    """This engine's name in `engines`."""
    database: str | None = None
    """The PostgreSQL database that holds the log, without its password."""
    engines: tuple[SharingEngine, ...] = ()


class Watch(Protocol):
    """Delivers live text and change notifications for some streams. They are hints: rely on the log."""

    problem: str | None
    """Why the engine could not write, as of the last poll."""

    def poll(self, timeout: float, wake: int | None = None) -> list[Delta]:
        """Returns early when text comes, a watched stream commits, or the engine comes or goes.

        It also does while the file descriptor `wake` is readable.
        """

    def take_changed(self) -> set[str]:
        """Returns the streams that polls have heard of a commit to, since the last call."""

    def change(self, added: Collection[str], dropped: Collection[str]) -> None:
        """Returns once a running engine has the change. Only the thread that polls may call it."""

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


class Engine(Protocol):
    """It is thread-safe. `send`, `resume`, `maintain` and `up` start the engine if needed."""

    def send(
        self,
        envelopes: Sequence[Envelope],
        *,
        blobs: Mapping[str, bytes] = {},
        env: Mapping[str, str] | None = None,
        fallback_env: Mapping[str, str] | None = None,
    ) -> None:
        """Returns once the commands are on disk. The blobs belong to the first command's stream.

        `env` becomes the first choice of the commands' streams, and `fallback_env` the last. A session uses
        either only if it fits the session's fingerprint.
        """

    def resume(self, stream: str, env: Mapping[str, str]) -> None:
        """Offers an environment as `fallback_env` does, and wakes the stream if it has pending work.

        A server may name no stream, since its environment is offered to all.
        """

    def maintain(self, job: Job) -> int:
        """Runs a job between commits and returns its count. It is retried if the engine dies."""

    def watch(self, streams: Iterable[str]) -> Watch: ...

    def running(self) -> bool: ...

    def stopped(self) -> bool:
        """Whether `down` came after the last start. Callers that only wait must not restart it."""

    def status(self) -> EngineStatus: ...

    def up(self, ray_address: str | None = None, env: Mapping[str, str] | None = None) -> None:
        """Returns when a session could start at once. An engine that this starts has `env`."""

    def down(self) -> None:
        """Returns when the engine has exited. Interrupted work resumes at its next start."""
