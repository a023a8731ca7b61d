"""These verbs let all of a client's waits share one call, so that no wait needs a thread or a socket.

`WatchCursors` stays open and reports progress. `ChangeCursors` adds waits to it and drops them. A verb with a
`Ticket` sends its command, adds its own wait, and returns at once.
"""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Annotated

from eventstore.errors import StoreError, Unavailable
from eventstore.records import Envelope
from orchestrator.model.engine import STALLED, THINKING, Delta, Watch
from orchestrator.model.error_fields import error_fields
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.queries.archive import no_session
from orchestrator.verbs.connection import CHECK_ENGINE, Connection
from orchestrator.verbs.permission import Allowed, Caller, Permit
from orchestrator.verbs.run.cursors import Cursor, Follower, Progress, start_of_latest_turn
from orchestrator.verbs.run.follow import Began, Feed, Result, Turn, follow
from orchestrator.verbs.stream_changes import StreamChanges
from orchestrator.verbs.verb import Data, Notice, Request, Tick, Update

MOST_WAITS = 20_000
"""The limit for one client of a server."""
_SUBSCRIBE_SECONDS = 5


class Ticket(Data):
    watch: str
    """The name from `Opened`."""
    key: int


class Opened(Update):
    """The watch takes changes under this name from now on."""

    watch: str


class Deferred(Update):
    """The verb returns before its result is known."""

    cursor: Cursor
    watched: bool
    """False if the ticket's watch has closed, or is on another server."""


def _only_reading(cursors: dict[int, Cursor], caller: Caller) -> dict[int, Cursor]:
    if caller.token.scope == "read" and any(each.turn for each in cursors.values()):
        raise caller.forbidden("wait for a turn")
    return cursors


Cursors = Annotated[dict[int, Cursor], Permit(check=_only_reading)]


class _SharedWatch:
    """One thread runs it. Others hand it their changes through `submit`."""

    def __init__(
        self, connection: Connection, watch: Watch, wake: tuple[socket.socket, socket.socket]
    ) -> None:
        self.token, self._connection, self._watch = connection.token, connection, watch
        self._changes = StreamChanges(connection.archive, watch)
        self._inbox = SimpleQueue[Callable[[], object]]()
        self._woken, self._waker = wake
        self._followers: dict[int, Follower] = {}
        self._streams: dict[int, set[str]] = {}
        self._keys: dict[str, set[int]] = {}
        self._subscribed: set[str] = set()
        self._touched: set[str] = set()
        """The streams that have gained or lost a wait since the engine was told."""
        self._live: dict[int, str] = {}
        self._stale: set[int] = set()
        self._expecting: set[threading.Event] = set()
        self._closed = False

    def close(self) -> None:
        """Releases the verbs that wait for a subscription, which will never come."""
        self._closed = True
        for done in list(self._expecting):
            done.set()

    def submit(self, work: Callable[[], object]) -> None:
        self._inbox.put(work)
        with suppress(OSError):  # It has been woken already, or has closed.
            self._waker.send(b"!")

    def expect(self, key: int, session: str) -> None:
        """Subscribes to a session's live text. A model sends none unless it is watched before it starts."""
        done = threading.Event()

        def subscribe() -> None:
            self._live[key] = session
            self._set_streams(key, {session})
            self._subscribe()
            done.set()

        self._expecting.add(done)
        self.submit(subscribe)
        done.wait(0 if self._closed else _SUBSCRIBE_SECONDS)
        self._expecting.remove(done)

    def change(self, added: dict[int, Cursor], dropped: Iterable[int]) -> None:
        for key in dropped:
            self.drop(key)
        for key, cursor in added.items():
            with self._failing(key):
                if self._connection.caller and len(self._followers) >= MOST_WAITS:
                    raise BadInput(f"A client of a server can wait for {MOST_WAITS:,} things at once.")
                if self._connection.archive.resolve(cursor.session) != cursor.session:
                    raise no_session(cursor.session)
                self._followers[key] = Follower(self._connection, key, cursor)
                if cursor.live:
                    self._live[key] = cursor.session
                self._set_streams(key, {cursor.session})
                self._stale.add(key)

    def drop(self, key: int) -> None:
        self._followers.pop(key, None)
        self._live.pop(key, None)
        self._set_streams(key, set())

    def run(self) -> None:
        checked, problem = time.monotonic(), None
        while True:
            with suppress(BlockingIOError):
                self._woken.recv(2**16)
            for _ in range(self._inbox.qsize()):
                self._inbox.get()()
            while self._stale:
                self._subscribe()
                self._look(self._stale)
            self._subscribe()
            self._connection.tell(Tick())
            if self._watch.problem != problem and (problem := self._watch.problem):
                self._connection.tell(Notice(text=problem))
            if time.monotonic() - checked >= CHECK_ENGINE:
                self._keep_going()
                checked = time.monotonic()
            changed, deltas = self._changes.poll(self._woken.fileno())
            self._show(deltas)
            self._stale.update(key for stream in changed for key in self._keys.get(stream, ()))

    def _set_streams(self, key: int, streams: set[str]) -> None:
        before = self._streams.pop(key, set())
        if streams:
            self._streams[key] = streams
        for stream in before - streams:
            self._keys[stream].remove(key)
            if not self._keys[stream]:
                del self._keys[stream]
        for stream in streams - before:
            self._keys.setdefault(stream, set()).add(key)
            self._stale.add(key)  # It may have changed since it was read.
        self._touched |= before ^ streams

    def _subscribe(self) -> None:
        wanted = {stream for stream in self._touched if stream in self._keys}
        added, dropped = wanted - self._subscribed, (self._touched - wanted) & self._subscribed
        self._changes.change(added, dropped)
        self._subscribed -= dropped
        self._subscribed |= added
        self._touched.clear()

    def _look(self, keys: Iterable[int]) -> None:
        followers = [self._followers[key] for key in sorted(keys) if key in self._followers]
        self._stale.clear()
        for follower in followers:
            progress = None
            with self._failing(follower.key):
                progress = follower.look()
                self._set_streams(follower.key, follower.streams)
            if progress:
                self._report(progress)

    def _show(self, deltas: list[Delta]) -> None:
        text: dict[int, list[Delta]] = {}
        for delta in deltas:
            for key in self._keys.get(delta.stream, ()):
                if self._live.get(key) == delta.stream and delta.call in ("", THINKING, STALLED):
                    text.setdefault(key, []).append(delta)
        for key, pieces in text.items():
            self._report(Progress(key=key, text=pieces))

    def _keep_going(self) -> None:
        link = self._connection.link
        if not any(each.cursor.turn for each in self._followers.values()) or link.running():
            return
        self._look(self._followers)  # A turn that has ended needs no engine.
        failure = None
        for key, follower in list(self._followers.items()):
            if follower.cursor.turn:
                with self._failing(key):
                    if failure:
                        raise failure
                    try:
                        self._connection.restart(follower.cursor.session)
                    except SegueError as error:
                        failure = None if link.stopped() else error  # One failed start is enough.
                        raise

    @contextmanager
    def _failing(self, key: int) -> Iterator[None]:
        """Ends one wait with an error, and lets the others go on."""
        try:
            yield
        except Unavailable:
            raise  # It concerns every wait, and a server's client then tries again.
        except (SegueError, StoreError) as error:
            failure = error if isinstance(error, SegueError) else SegueError(error.reason, error.remedy)
            self._report(Progress(key=key, error=error_fields(failure), last=True))

    def _report(self, progress: Progress) -> None:
        if progress.last:
            self.drop(progress.key)
        self._connection.tell(progress)


_open: dict[str, _SharedWatch] = {}


def _find(connection: Connection, name: str) -> _SharedWatch | None:
    watch = _open.get(name)
    return watch if watch and watch.token == connection.token else None


class WatchCursors(Request, access="read"):
    """Sends `Opened`, and then each wait's `Progress`, until the observer ends the call."""

    cursors: Cursors = {}

    def handle(self, connection: Connection) -> None:
        name, (woken, waker) = secrets.token_hex(16), socket.socketpair()
        with woken, waker, connection.link.watch(()) as watch:
            woken.setblocking(False)
            waker.setblocking(False)
            _open[name] = shared = _SharedWatch(connection, watch, (woken, waker))
            try:
                connection.tell(Opened(watch=name))
                shared.change(self.cursors, ())
                shared.run()
            finally:
                del _open[name]
                shared.close()


class ChangeCursors(Request, access="read"):
    """Returns False if the watch has closed, or is on another server."""

    watch: Allowed[str]
    added: Cursors = {}
    dropped: Allowed[list[int]] = []

    def handle(self, connection: Connection) -> bool:
        if shared := _find(connection, self.watch):
            shared.submit(lambda: shared.change(self.added, self.dropped))
        return shared is not None


class Following(Request):
    """A verb that waits for a session's result."""

    live: Allowed[bool] = False
    """Stream the events and the live text to the observer."""
    ticket: Allowed[Ticket | None] = None
    """Leave the wait to this `WatchCursors` call, and send the observer `Deferred`."""

    def follow(
        self,
        connection: Connection,
        session: str,
        send: Callable[[], object],
        prompt: Envelope | None = None,
        open_turn: bool = False,
    ) -> Result:
        if (ticket := self.ticket) is None:
            return follow(connection, session, self.live, send, prompt, open_turn)
        feed, command = Feed(connection, session, False, prompt), prompt.id if prompt else None
        after = start_of_latest_turn(connection.archive, session) if self.live and not prompt else feed.start
        cursor = Cursor(
            session=session, after=after, turn=True, prompt=command, open_turn=open_turn, live=self.live
        )
        shared = _find(connection, ticket.watch)
        # A turn that ended in an earlier call needs no engine.
        if connection.repeated and Turn(connection, session, feed, command).ended():
            connection.tell(Began(session=session))
        else:
            if shared and self.live:
                shared.expect(ticket.key, session)
            try:
                send()
            except BaseException:
                if shared:
                    shared.submit(lambda: shared.drop(ticket.key))
                raise
        if shared:
            shared.submit(lambda: shared.change({ticket.key: cursor}, ()))
        connection.tell(Deferred(cursor=cursor, watched=shared is not None))
        return Result(session, "running")
