"""`Link` is the client of the engine's Unix socket, and starts the engine when a command needs it."""

import os
import pickle
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

from eventstore.location import Location, Server
from eventstore.records import Envelope
from orchestrator.engine.service import EngineService
from orchestrator.engine.wire import ask, frame, greet, receive
from orchestrator.model.engine import Delta, EngineStatus, Job
from orchestrator.model.errors import Remedy, SegueError
from orchestrator.system.engine_files import EngineFiles, socket_in, write_private
from orchestrator.system.home import with_database

R = TypeVar("R")

_ATTEMPTS = 4
_TIMEOUT_SECONDS = 120


class Link:
    """Implements the `Engine` protocol. Each request has its own connection, so threads can share a link."""

    def __init__(self, home: Path, location: Location | None = None) -> None:
        """With a `location`, it refuses to use an engine that keeps the log elsewhere."""
        self.files, self._location = EngineFiles(home.absolute()), location
        self._watches: weakref.WeakSet[SocketWatch] = weakref.WeakSet()
        self._watches_lock = threading.Lock()

    def send(
        self,
        envelopes: Sequence[Envelope],
        *,
        blobs: Mapping[str, bytes] = {},
        env: Mapping[str, str] | None = None,
        fallback_env: Mapping[str, str] | None = None,
    ) -> None:
        if envelopes:
            given, fallback = (None if each is None else dict(each) for each in (env, fallback_env))
            self._call_with_retries(
                lambda line: ask(line, EngineService.send, list(envelopes), dict(blobs), given, fallback),
                fallback if given is None else given,
            )

    def resume(self, stream: str, env: Mapping[str, str]) -> None:
        self._call_with_retries(lambda line: ask(line, EngineService.resume, stream, dict(env)), env)

    def maintain(self, job: Job) -> int:
        return self._call_with_retries(lambda line: ask(line, EngineService.maintain, job), patience=None)

    def up(self, ray_address: str | None = None, env: Mapping[str, str] | None = None) -> None:
        self._call_with_retries(
            lambda line: ask(line, EngineService.up, ray_address), env, ray_address=ray_address
        )

    def down(self) -> None:
        if not self.files.home.is_dir():
            return
        with self._start_lock():
            write_private(self.files.stopped, b"")
            if connection := self._wait_until_stable():
                with connection, suppress(OSError):
                    connection.settimeout(15)
                    greet(connection, "down")
                self._await_end()
            self.files.cluster.unlink(missing_ok=True)

    def running(self) -> bool:
        if connection := connect(self.files):
            connection.close()
        return connection is not None

    def status(self) -> EngineStatus:
        if connection := connect(self.files):
            with connection, suppress(ConnectionError), self._timeouts():
                connection.settimeout(30)
                return ask(connection, EngineService.status)
        return EngineStatus(ray_address=self._cluster())

    def stopped(self) -> bool:
        return self.files.stopped.exists()

    def watch(self, streams: Iterable[str]) -> "SocketWatch":
        watch = SocketWatch(self.files, streams)
        with self._watches_lock:
            self._watches.add(watch)
        return watch

    def close(self) -> None:
        """The engine outlives its clients."""

    def _call_with_retries(
        self,
        call: Callable[[socket.socket], R],
        env: Mapping[str, str] | None = None,
        *,
        ray_address: str | None = None,
        patience: float | None = _TIMEOUT_SECONDS,
    ) -> R:
        for _ in range(_ATTEMPTS):
            connection = self._connect_or_start(env, ray_address)
            if connection is None:
                continue
            # Watches subscribe first, or they would miss the start of a reply after a cold start.
            with self._watches_lock:
                watches = list(self._watches)
            for watch in watches:
                watch.attach()
            with connection, suppress(ConnectionError), self._timeouts():
                self._require_same_database()
                connection.settimeout(patience)
                return call(connection)
            time.sleep(0.1)
        raise SegueError(f"The engine keeps stopping. See {self.files.log}.", Remedy("doctor"))

    @contextmanager
    def _timeouts(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise SegueError("The engine does not answer.", Remedy("restart_engine")) from None

    def _connect_or_start(
        self, env: Mapping[str, str] | None, ray_address: str | None = None
    ) -> socket.socket | None:
        if connection := connect(self.files):
            return connection
        from orchestrator.transport.launch import launch

        with self._start_lock():
            if connection := self._wait_until_stable():
                return connection
            self.files.stopped.unlink(missing_ok=True)
            launch(self.files, self._for_engine(env), ray_address or self._cluster())
            if ray_address:
                write_private(self.files.cluster, ray_address.encode())
            return connect(self.files)

    def _for_engine(self, env: Mapping[str, str] | None) -> dict[str, str]:
        given = dict(os.environ if env is None else env)
        return with_database(given, self._location) if self._location else given

    def _require_same_database(self) -> None:
        ours, theirs = str(self._location) if isinstance(self._location, Server) else "", self.files.server()
        if self._location and theirs not in (None, ours):
            where = theirs or "the state directory"
            reason = f"The running engine keeps the log in {where}, and not in {self._location}."
            raise SegueError(reason, Remedy("restart_engine"), code="conflict")

    def _cluster(self) -> str | None:
        return self.files.cluster.read_text() or None if self.files.cluster.exists() else None

    @contextmanager
    def _start_lock(self) -> Iterator[None]:
        from filelock import FileLock

        try:
            self.files.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.files.start_lock, mode=0o600):
                yield
        except OSError as error:
            raise SegueError(
                f"The state directory {self.files.home} cannot be used: {error.strerror}. "
                f"Fix that, or set SEGUE_HOME to another."
            ) from None

    def _wait_until_stable(self) -> socket.socket | None:
        """Waits while an engine is starting or stopping. Returns None if there is no engine."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if connection := connect(self.files):
                return connection
            if self._ended():
                return None
            time.sleep(0.05)
        raise SegueError(f"An engine holds {self.files.engine_lock} and does not answer. End that process.")

    def _ended(self) -> bool:
        from filelock import FileLock, Timeout

        with suppress(Timeout), FileLock(self.files.engine_lock, timeout=0, mode=0o600):
            return True
        return False

    def _await_end(self) -> None:
        for waited in range(3000):
            if self._ended():
                return
            # It listened a moment ago and still holds the lock, so the pid in the lock file is its own.
            # An engine that is a thread of some other program puts none there.
            if waited == 500 and (pid := self.files.engine_lock.read_text()).isdigit():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), 9)
            time.sleep(0.01)
        raise SegueError(f"The engine did not stop. End the process that holds {self.files.engine_lock}.")


class SocketWatch:
    """Implements the `Watch` protocol on a connection to the engine. It reconnects after a restart."""

    def __init__(self, files: EngineFiles, streams: Iterable[str]) -> None:
        self._files = files
        self._streams = set(streams)
        self._changed: set[str] = set()
        self._polled: set[str] = set()
        self._deltas: list[Delta] = []
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None
        self._closed = False
        self.problem: str | None = None
        """Why the engine can write nothing at present, as of the last poll."""
        self.attach()

    def attach(self) -> None:
        """Subscribes, if the engine is up and this watch is not subscribed yet."""
        with self._lock:
            if self._closed or self._connection or not (connection := connect(self._files)):
                return
            try:
                connection.settimeout(30)
                self.problem = ask(connection, EngineService.watch, list(self._streams), ())
            except (OSError, SegueError):
                connection.close()
            else:
                self._connection = connection

    def change(self, added: Collection[str], dropped: Collection[str]) -> None:
        with self._lock:
            self._streams.difference_update(dropped)
            self._streams.update(added)
            connection = self._connection
        if connection:
            with self._detaching(connection):
                request = (1, EngineService.watch, (list(added), list(dropped)))
                connection.sendall(frame(pickle.dumps(request)))
                while self._read_notice(connection):
                    pass

    def poll(self, timeout: float, wake: int | None = None) -> list[Delta]:
        deadline, readable = time.monotonic() + timeout, select.poll()
        if wake is not None:
            readable.register(wake, select.POLLIN)
        if connection := self._connection:
            with self._detaching(connection):
                readable.register(number := connection.fileno(), select.POLLIN)
                wait = 0 if self._deltas or self._changed else max(timeout, 0) * 1000
                while number in dict(readable.poll(wait)):
                    self._read_notice(connection)
                    wait = 0
        else:
            self.attach()
            while not (self._connection or self._closed) and (left := deadline - time.monotonic()) > 0:
                if readable.poll(min(left, 0.05) * 1000):
                    break
                self.attach()
        deltas, self._deltas = self._deltas, []
        self._polled, self._changed = self._polled | self._changed, set()
        return deltas

    def take_changed(self) -> set[str]:
        changed, self._polled = self._polled, set()
        return changed

    def _read_notice(self, connection: socket.socket) -> bool:
        """Returns False if it read the answer to a request instead."""
        number, error, body = pickle.loads(receive(connection))
        if error:
            raise ConnectionResetError
        if number is None:
            self.problem, changed, deltas = body
            self._changed.update(changed)
            self._deltas += deltas
        return number is None

    @contextmanager
    def _detaching(self, connection: socket.socket) -> Iterator[None]:
        """Drops a connection that fails, so that the next poll makes a new one."""
        try:
            yield
        except (OSError, ValueError):
            with self._lock:
                connection.close()
                self._connection = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if connection := self._connection:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)  # Ends a poll in another thread.
                connection.close()
            self._connection = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(files: EngineFiles) -> socket.socket | None:
    directory = files.directory()
    if directory is None:
        return None
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(socket_in(directory))
    except OSError:
        connection.close()
        return None
    return connection
