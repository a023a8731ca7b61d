"""This module defines `Client`, the synchronous Python API for running and inspecting sessions."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from orchestrator.client import verbs
from orchestrator.client.base import File, log
from orchestrator.client.editing import EditMethods
from orchestrator.client.experiments import ExperimentMethods
from orchestrator.client.reading import ReadMethods
from orchestrator.client.scheduling import ScheduleMethods
from orchestrator.client.streaming import StreamMethods
from orchestrator.model.engine import EngineStatus
from orchestrator.model.errors import SegueError
from orchestrator.model.filters import SessionFilter, age
from orchestrator.model.labels import checked
from orchestrator.model.statuses import Status
from orchestrator.verbs.admin.engine import ReadEngineStatus, StartEngine, StopEngine


class PurgedSessions(list[str]):
    skipped: dict[str, str]
    """The matches that stay, each with the reason."""


class Client(StreamMethods, ReadMethods, EditMethods, ScheduleMethods, ExperimentMethods):
    """Drives the same engine and sessions as the `segue` command. Threads may share one.

    `session` is an id, the `id` that you gave `run`, a unique id prefix or a title. A turn that fails or
    waits is a `Result` with that status. Anything else that goes wrong raises `SegueError`, or `BadInput` if
    the request was at fault.
    """

    def purge(
        self,
        session: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        status: Status | None = None,
        older_than: str | float | timedelta | None = None,
        cascade: bool = False,
        dry_run: bool = False,
    ) -> "PurgedSessions":
        """Permanently deletes a session, or those that match a filter. Returns the ids of all that went."""
        wanted = SessionFilter(checked(labels), status, age(older_than))
        done = self._call(verbs.purging.purge_of(session, wanted, cascade=cascade, dry_run=dry_run))
        if done.skipped and not dry_run:
            log.warning("Sessions that match and were not purged: %d. See `skipped`.", len(done.skipped))
        self._tools.bindings.forget(() if dry_run else done.sessions)
        purged = PurgedSessions(done.sessions)
        purged.skipped = done.skipped
        return purged

    def backup(self, path: File) -> None:
        """Writes a consistent snapshot of the store to a new file."""
        if damage := self._call(verbs.maintenance.BackUp(path=Path(path))).damage:
            raise SegueError(f"The copy was made, and has the store's damage. {damage}")

    def status(self) -> EngineStatus:
        """Returns the engine's nodes, actors and queue, without starting the engine."""
        return self._call(ReadEngineStatus())

    def up(self, ray_address: str | None = None) -> EngineStatus:
        """Starts the engine, and returns when a session could start at once."""
        return self._call(StartEngine(ray_address=ray_address))

    def down(self) -> None:
        """Stops the engine. Unfinished work resumes at its next start."""
        self._call(StopEngine())
