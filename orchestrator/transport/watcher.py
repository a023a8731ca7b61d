"""`Watcher` carries all of a client's waits on one `WatchCursors` call, with two threads in all."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from orchestrator.model.errors import SegueError
from orchestrator.transport.protocol import Transport
from orchestrator.verbs.run.cursors import Cursor, Progress
from orchestrator.verbs.run.shared_watch import ChangeCursors, Opened, Ticket, WatchCursors
from orchestrator.verbs.verb import Notice, Update

IDLE_SECONDS = 2.0
"""The call and the threads end this long after the last wait."""
_CLOSE_SECONDS = 5

Listener = Callable[[Progress | Exception], None]
"""It is called on the watcher's thread, and must not block. An exception ends the wait."""

log = logging.getLogger(__name__)


class Closed(SegueError):
    def __init__(self) -> None:
        super().__init__("The client is closed.")


class _Ended(Exception):
    """Ends the current call."""


@dataclass
class _Wait:
    listener: Listener
    cursor: Cursor | None = None
    seq: int = 0
    """The last event that was passed on. A new call sends the earlier ones again."""


class Watcher:
    """One thread receives progress. The other sends changes to the set of waits, in batches."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._state = transport, threading.Condition()
        self._keys = itertools.count(1)
        self._waits: dict[int, _Wait] = {}
        self._added: set[int] = set()
        self._dropped: set[int] = set()
        self._name: str | None = None
        """The name of the open watch, which has every wait but those in `_added`."""
        self._receiver: threading.Thread | None = None
        self._used = 0.0
        self._closed = False

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[int]:
        """Yields the key of a new wait, which lasts until its last progress or the end of the block."""
        with self._state:
            if self._closed:
                raise Closed
            self._waits[key := next(self._keys)] = _Wait(listener)
            if self._receiver is None:
                self._receiver = threading.Thread(target=self._receive, name="segue-watch", daemon=True)
                self._receiver.start()
                arguments = [self._receiver]
                threading.Thread(target=self._send, args=arguments, name="segue-watch", daemon=True).start()
        try:
            yield key
        finally:
            with self._state:
                self._used = time.monotonic()
                if self._waits.pop(key, None):
                    self._dropped.add(key)
                    self._state.notify_all()

    def ticket(self, key: int, check: Callable[[], None]) -> Ticket | None:
        """Waits for the watch to open, until `check` raises. Returns None if the wait has failed instead."""
        with self._state:
            while not self._state.wait_for(lambda: self._name or key not in self._waits, 0.25):
                check()
            return Ticket(watch=self._name, key=key) if self._name and key in self._waits else None

    def follow(self, key: int, cursor: Cursor, held_by: str | None = None) -> None:
        """Starts the wait. `held_by` names a watch that has it already."""
        with self._state:
            if wait := self._waits.get(key):
                wait.cursor = cursor
                if held_by is None or held_by != self._name:
                    self._added.add(key)
                    self._state.notify_all()

    def close(self) -> None:
        with self._state:
            self._closed, receiver = True, self._receiver
            self._fail(Closed())
        if receiver:
            receiver.join(_CLOSE_SECONDS)

    def _fail(self, error: Exception) -> None:
        waits, self._waits = self._waits, {}
        self._dropped.update(waits)
        self._state.notify_all()
        for wait in waits.values():
            wait.listener(error)

    def _receive(self) -> None:
        while True:
            failure = None
            try:
                with suppress(_Ended):
                    self._call()
            except Exception as error:
                failure = error
            with self._state:
                self._name = None
                if failure:
                    self._fail(failure)
                if not self._waits:
                    self._receiver = None
                    self._state.notify_all()
                    return

    def _call(self) -> None:
        name = None
        with self._state:
            cursors = {key: wait.cursor for key, wait in self._waits.items() if wait.cursor}

        def observe(update: Update) -> None:
            nonlocal name
            if isinstance(update, Notice):
                log.warning("%s", update.text)
            with self._state:
                if isinstance(update, Opened) and name is None:
                    name = self._name = update.watch
                    self._added = {key for key, it in self._waits.items() if it.cursor and key not in cursors}
                    self._dropped = cursors.keys() - self._waits.keys()
                    self._state.notify_all()
                elif isinstance(update, Opened):  # The transport has reconnected, with the old cursors.
                    raise _Ended
                elif isinstance(update, Progress):
                    self._deliver(update)
                idle = not self._waits and (self._closed or time.monotonic() - self._used > IDLE_SECONDS)
                if idle or name != self._name:
                    self._name = None
                    raise _Ended

        self._transport.call(WatchCursors(cursors=cursors), observe)

    def _deliver(self, progress: Progress) -> None:
        if (wait := self._waits.get(progress.key)) is None:
            if not progress.last:  # Its verb added it after it was cancelled.
                self._dropped.add(progress.key)
                self._state.notify_all()
            return
        if progress.last:
            del self._waits[progress.key]
            self._used = time.monotonic()
        if progress.events:
            new = [each for each in progress.events if each.seq > wait.seq]
            wait.seq = max(wait.seq, progress.events[-1].seq)
            progress = progress.model_copy(update={"events": new})
        wait.listener(progress)

    def _send(self, receiver: threading.Thread) -> None:
        def observe(_: Update) -> None:
            if self._name != name:
                raise _Ended

        while True:
            with self._state:
                self._state.wait_for(lambda: self._receiver is not receiver or self._has_changes())
                if self._receiver is not receiver or (name := self._name) is None:
                    return
                waits = ((key, self._waits.get(key)) for key in self._added)
                added = {key: wait.cursor for key, wait in waits if wait and wait.cursor}
                change = ChangeCursors(watch=name, added=added, dropped=list(self._dropped))
                self._added, self._dropped, closed = set(), set(), self._closed
            taken = False
            # After any failure the call is made again with every cursor, and that reports a lasting error.
            with suppress(Exception):
                taken = self._transport.call(change, observe)
            with self._state:
                if (closed or not taken) and self._name == name:
                    self._name = None

    def _has_changes(self) -> bool:
        """An empty change wakes the watch, so that closing need not wait for its next heartbeat."""
        return bool(self._name and (self._added or self._dropped or self._closed))
