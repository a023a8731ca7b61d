"""A client's line to the engine. Every request has a connection of its own, so threads can share a link."""

import os
import pickle
import select
import socket
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from eventstore.codec import unpack
from eventstore.records import Envelope
from orchestrator.model.engine import Delta as Delta
from orchestrator.model.engine import EngineStatus, Job
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.transport.wire import (
    HEADER,
    PROTOCOL,
    EngineFiles,
    frame,
    open_private,
    socket_in,
    take_lock,
    write_private,
)

_ATTEMPTS = 4
_PATIENCE_SECONDS = 120


class Link:
    def __init__(self, home: Path) -> None:
        self.files = EngineFiles(home.absolute())
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._watches_lock = threading.Lock()

    def send(
        self,
        envelopes: Sequence[Envelope],
        *,
        blobs: Mapping[str, bytes] = {},
        env: Mapping[str, str] | None = None,
        fallback_env: Mapping[str, str] | None = None,
    ) -> None:
        """Returns once the letters are on disk. The blobs belong to the first letter's stream."""
        if envelopes:
            given = None if env is None else dict(env)
            fallback = None if fallback_env is None else dict(fallback_env)
            arguments = {
                "envelopes": list(envelopes),
                "blobs": dict(blobs),
                "env": given,
                "fallback": fallback,
            }
            self._insist("send", arguments, fallback if env is None else env)

    def resume(self, stream: str, env: Mapping[str, str]) -> None:
        """Gives the engine an environment for a stream, and wakes the stream if it owes work."""
        self._insist("resume", {"stream": stream, "env": dict(env)}, env)

    def maintain(self, job: Job) -> int:
        return int(self._insist("maintain", {"job": pickle.dumps(job)}, None, patient=True))

    def up(self, ray_address: str | None = None) -> None:
        """Returns when a session could start at once."""
        if not self.running():
            self._start(None, ray_address)
        self._insist("up", {"ray_address": ray_address}, None)

    def down(self) -> None:
        """Returns when the engine's processes are gone. Interrupted work goes on at its next start."""
        if not self.files.home.is_dir():
            return
        with self._starting():
            write_private(self.files.stopped, b"")
            if connection := self._settled():
                with connection, suppress(OSError):
                    connection.settimeout(15)
                    _ask(connection, "down", {})
                self._await_end()
            self.files.cluster.unlink(missing_ok=True)

    def running(self) -> bool:
        if connection := _connect(self.files):
            connection.close()
        return connection is not None

    def status(self) -> EngineStatus:
        if connection := _connect(self.files):
            with connection, suppress(ConnectionError), self._answering():
                connection.settimeout(30)
                return EngineStatus(**_ask(connection, "status", {}))
        return EngineStatus(ray_address=self._cluster())

    def stopped(self) -> bool:
        return self.files.stopped.exists()

    def watch(self, streams: Iterable[str]) -> "Watch":
        watch = Watch(self.files, streams)
        with self._watches_lock:
            self._watches.add(watch)
        return watch

    def _insist(
        self,
        verb: str,
        arguments: Mapping[str, object],
        env: Mapping[str, str] | None,
        *,
        patient: bool = False,
    ) -> Any:
        for _ in range(_ATTEMPTS):
            connection = _connect(self.files) or self._start(env)
            if connection is None:
                continue
            # Viewers go first, or they would miss the opening words of a reply after a cold start.
            with self._watches_lock:
                watches = list(self._watches)
            for watch in watches:
                watch.attach()
            with connection, suppress(ConnectionError), self._answering():
                connection.settimeout(None if patient else _PATIENCE_SECONDS)
                return _ask(connection, verb, arguments)
            time.sleep(0.1)
        raise SegueError(f"The engine keeps stopping. See {self.files.log}, and run `segue doctor`.")

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise SegueError("The engine does not answer. Run `segue down`, then try again.") from None

    def _start(self, env: Mapping[str, str] | None, ray_address: str | None = None) -> socket.socket | None:
        from orchestrator.transport.launch import launch

        with self._starting():
            if connection := self._settled():
                return connection
            self.files.stopped.unlink(missing_ok=True)
            launch(self.files, os.environ if env is None else env, ray_address or self._cluster())
            if ray_address:
                write_private(self.files.cluster, ray_address.encode())
            return _connect(self.files)

    def _cluster(self) -> str | None:
        return self.files.cluster.read_text() or None if self.files.cluster.exists() else None

    @contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            self.files.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(open_private(self.files.start_lock), "rb") as lock:
                take_lock(lock.fileno(), wait=True)
                yield
        except OSError as error:
            raise SegueError(
                f"The state directory {self.files.home} cannot be used: {error.strerror}. "
                f"Mend that, or set SEGUE_HOME to another."
            ) from None

    def _settled(self) -> socket.socket | None:
        """Waits out an engine that is starting or stopping. None: there is no engine."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if connection := _connect(self.files):
                return connection
            if self._ended():
                return None
            time.sleep(0.05)
        raise SegueError(f"An engine holds {self.files.engine_lock} and does not answer. End that process.")

    def _ended(self) -> bool:
        with open(open_private(self.files.engine_lock), "rb") as lock:
            return take_lock(lock.fileno())

    def _await_end(self) -> None:
        for waited in range(600):
            if self._ended():
                return
            # It listened a moment ago and still holds the lock, so the number in the lock is still its own.
            if waited == 100 and (pid := self.files.engine_lock.read_text()).isdigit():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), 9)
            time.sleep(0.05)
        raise SegueError(f"The engine did not stop. End the process that holds {self.files.engine_lock}.")


class Watch:
    """Live text and signs of change for some streams. The log stays the truth: these are only hints."""

    def __init__(self, files: EngineFiles, streams: Iterable[str]) -> None:
        self._files = files
        self._streams = list(streams)
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None
        self._closed = False
        self.problem: str | None = None
        """Why the engine can write nothing at present, as of the last poll."""
        self.attach()

    def attach(self) -> None:
        """Subscribes, if the engine is up and this watch is not subscribed yet."""
        with self._lock:
            if self._closed or self._connection or not (connection := _connect(self._files)):
                return
            try:
                connection.settimeout(30)
                self.problem = _ask(connection, "watch", {"streams": self._streams})
            except (OSError, SegueError):
                connection.close()
            else:
                self._connection = connection

    def poll(self, timeout: float) -> list[Delta]:
        """Returns early when text comes, a watched stream commits, or the engine comes or goes."""
        deadline = time.monotonic() + timeout
        connection = self._connection
        if connection is None:
            self.attach()
            while not (self._connection or self._closed) and (left := deadline - time.monotonic()) > 0:
                time.sleep(min(left, 0.05))
                self.attach()
            return []
        deltas: list[Delta] = []
        try:
            readable = select.poll()
            readable.register(connection, select.POLLIN)
            wait = max(timeout, 0) * 1000
            while readable.poll(wait):
                self.problem, news = _receive(connection)
                deltas += map(Delta._make, news)
                wait = 0
        except (OSError, ValueError):
            with self._lock:
                connection.close()
                self._connection = None
        return deltas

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


def _connect(files: EngineFiles) -> socket.socket | None:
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


def _ask(connection: socket.socket, verb: str, arguments: Mapping[str, object]) -> Any:
    connection.sendall(frame([PROTOCOL, verb, arguments]))
    exit_code, value = _receive(connection)
    if exit_code:
        raise (BadInput if exit_code == BadInput.exit_code else SegueError)(value)
    return value


def _receive(connection: socket.socket) -> Any:
    return unpack(_exactly(connection, int.from_bytes(_exactly(connection, HEADER), "big")))


def _exactly(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := connection.recv(min(size - len(data), 1 << 20))):
            raise ConnectionResetError
        data += piece
    return bytes(data)
