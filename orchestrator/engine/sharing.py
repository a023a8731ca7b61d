"""This module coordinates several engines on one PostgreSQL database, through leases and signals.

The engine that wakes a free stream takes it, since that one has the caller's keys. A session then stays,
because its checkpoints, worktree and background jobs are there. It moves when that engine's lease ends.
"""

import hashlib
import secrets
import socket
import time
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from eventstore.location import Location, Server
from eventstore.records import Signal
from eventstore.writer import Writer
from orchestrator.model import firing
from orchestrator.model.engine import Delta
from orchestrator.model.listing import Info, is_session
from orchestrator.system.engine_files import EngineFiles, write_private

LEASE_SECONDS = 9.0
"""A lease is renewed every second. This outlasts a wait for the locks of a frozen engine."""
GRACE_SECONDS = 4.0
"""After a database outage every lease has expired. The first engine back gives the others this long."""
_NAMES_A_SIGNAL = 100
_CHARACTERS_A_SIGNAL = 500


def engine_name(location: Location) -> str | None:
    """Returns a name that survives restarts, and differs in a copied home. SQLite's one engine has None."""
    if not isinstance(location, Server):
        return None
    file = EngineFiles(location.folder).identity
    if not file.exists():
        write_private(file, secrets.token_hex(16).encode())
    digest = hashlib.sha256(file.read_bytes() + bytes(file.resolve())).hexdigest()
    return f"{socket.gethostname()}-{digest[:8]}"


class Sharing:
    """Each method runs inside one of the hub's transactions."""

    def __init__(self, writer: Writer, engine: str) -> None:
        self._writer, self.engine = writer, engine
        self._grace_ends: float | None = None

    def renew(self) -> bool:
        running = self._writer.renew(self.engine, LEASE_SECONDS)
        if self._grace_ends is None:
            self._grace_ends = 0  # It has only just started.
        elif not running:
            self._grace_ends = time.monotonic() + GRACE_SECONDS
        return running

    def adopt(self, stream: str) -> bool:
        return time.monotonic() >= (self._grace_ends or 0) and bool(self._writer.claim(self.engine, [stream]))

    def route(self, woken: Collection[str]) -> list[str]:
        """Returns the streams that this engine must run, and signals the holders of the rest."""
        ours = self._writer.claim(self.engine, woken) if woken else []
        for stream in set(woken).difference(ours):
            self._writer.signal(Signal("woken", stream))
        return ours

    def rest(self, stream: str) -> None:
        """Releases a stream that has stopped, unless it can continue on this engine, which has its keys."""
        if stream.startswith(firing.PREFIX):
            return
        listed = self._writer.listing_row(stream) if is_session(stream) else None
        if listed is None or listed.parked or Info.of(listed).need in ("key", "directory"):
            self._writer.release(self.engine, [stream])

    def ask_for(self, watched: Iterable[str]) -> None:
        names = iter(watched)
        while some := list(islice(names, _NAMES_A_SIGNAL)):
            self._writer.signal(Signal("watched", "", some))

    def pass_on(self, deltas: Sequence[Delta]) -> None:
        for stream, request, offset, text, call in deltas:
            for start in range(0, len(text), _CHARACTERS_A_SIGNAL):
                piece = text[start : start + _CHARACTERS_A_SIGNAL]
                self._writer.signal(Signal("wrote", stream, [request, offset + start, piece, call]))
