"""`Tracer` sends sessions' trace spans to a collector, from a thread that no session waits for.

A mark file for each session records how far its spans were sent. So spans that a crash or a dead collector
delayed go out later, and only to the collector that they were meant for. The collector's address and headers
are kept only in memory, like the rest of an environment.
"""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from eventstore.codec import pack, unpack
from eventstore.reader import Reader
from orchestrator.config.fingerprints import may_trace
from orchestrator.engine.environments import unpacked
from orchestrator.model.errors import SegueError
from orchestrator.model.listing import is_session
from orchestrator.queries.archive import Archive

if TYPE_CHECKING:
    from orchestrator.queries.traces import Span, Tracing

_EVERY_SECONDS, _LONGEST_PAUSE, _FLUSH_SECONDS = 1, 30, 3
log = logging.getLogger("segue")


@dataclass
class _Followed:
    env: bytes
    first_choice: bool = True
    """A session that has no fingerprint is traced only by the environment that it runs in."""
    tracing: "Tracing | None" = None
    unsent: "list[Span]" = field(default_factory=list)


class Tracer:
    def __init__(self, archive: Archive, reader: Reader) -> None:
        """`reader` belongs to the thread that calls `follow`."""
        self._archive, self._reader, self._marks = archive, reader, archive.home / "traces"
        self._followed: dict[Path, _Followed] = {}
        self._parents: dict[str, Tracing] = {}
        self._adopted: set[Path] = set()
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, name="segue-traces", daemon=True)
        self.problem: str | None = None

    def follow_any(self, stream: str, envs: bytes) -> None:
        """Call it before each run of a stream. A span goes only to the collector that its turn was given."""
        if b"OTEL_EXPORTER_OTLP" in envs:
            for rank, env in reversed(list(enumerate(unpacked(envs)))):
                self.follow(stream, pack(env), first_choice=not rank)

    def follow(self, stream: str, env: bytes, first_choice: bool = True) -> None:
        """With no stream, it sends only what an earlier engine left."""
        if b"OTEL_EXPORTER_OTLP" not in env:
            return
        from orchestrator.verbs.share.otlp import destination, endpoint

        if not endpoint(variables := unpack(env)):
            return
        marks = self._marks / destination(variables)
        with self._lock, suppress(OSError):
            self._marks.mkdir(mode=0o700, exist_ok=True)
            marks.mkdir(mode=0o700, exist_ok=True)
            if marks not in self._adopted:
                self._adopted.add(marks)
                self._followed |= {mark: _Followed(env) for mark in marks.iterdir() if is_session(mark.name)}
            if is_session(stream):
                if not (mark := marks / stream).exists():
                    mark.write_text(str(head.seq if (head := self._reader.head(stream)) else 0))
                followed = self._followed.setdefault(mark, _Followed(env))
                followed.env, followed.first_choice = env, first_choice
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        if self._thread.ident:
            self._thread.join(_FLUSH_SECONDS)

    def _keep_sending(self) -> None:
        pause, last = _EVERY_SECONDS, False
        while not last:
            last, problem = self._stopping.wait(pause), None
            failed: set[bytes] = set()
            with self._lock:
                followed = dict(self._followed)
            self._parents.clear()  # Kept for one round, so that it cannot grow without limit.
            for mark, each in followed.items():
                try:
                    if each.env not in failed:
                        self._send(mark, each)
                except SegueError as error:
                    failed.add(each.env)  # The collector's other sessions would fail in the same way.
                    problem = f"Traces are held back. {error}"
                except Exception as error:
                    each.tracing, each.unsent = None, []  # The next try starts again from the mark.
                    problem = f"Traces are held back. {type(error).__name__}: {error}"
            if problem and problem != self.problem:
                log.warning("%s", problem)
            self.problem, pause = problem, min(2 * pause, _LONGEST_PAUSE) if problem else _EVERY_SECONDS

    def _send(self, mark: Path, each: _Followed) -> None:
        from orchestrator.queries.traces import Tracing
        from orchestrator.verbs.share.otlp import SpansRejected, content_for, send

        archive, stream, env = self._archive, mark.name, unpack(each.env)
        if (head := archive.reader.head(stream)) and head.seq:
            if each.tracing is None:
                each.tracing = Tracing(archive, stream, content_for(archive, stream, env), self._parents)
                each.tracing.advance(min(int(mark.read_text() or 0), head.seq))
            each.unsent += [
                span
                for span in each.tracing.advance()
                if (may_trace(span.fingerprint, env) if span.fingerprint else each.first_choice)
            ]
            if each.unsent:
                try:
                    send(each.unsent, env)
                except SpansRejected as error:
                    log.warning("Spans of %s are dropped. %s", stream, error)
                each.unsent = []
                mark.write_text(str(each.tracing.seq))
        with self._lock:
            now = archive.reader.head(stream)
            if not now or not (now.due or now.seq > (each.tracing.seq if each.tracing else 0)):
                del self._followed[mark]
                mark.unlink(missing_ok=True)
