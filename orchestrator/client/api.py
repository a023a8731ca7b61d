"""This module defines `Client`, the synchronous Python API for running and inspecting sessions."""

from pathlib import Path

from orchestrator.client import verbs
from orchestrator.client.base import File
from orchestrator.client.editing import EditMethods
from orchestrator.client.reading import ReadMethods
from orchestrator.client.running import RunMethods
from orchestrator.model.engine import EngineStatus
from orchestrator.model.errors import SegueError
from orchestrator.verbs.admin.engine import ReadEngineStatus, StartEngine, StopEngine


class Client(RunMethods, ReadMethods, EditMethods):
    """Drives the same engine and sessions as the `segue` command. Threads may share one.

    `session` is an id, a unique id prefix or a title. A turn that fails or waits is a `Result` with that
    status. Anything else that goes wrong raises `SegueError`, or `BadInput` if the request was at fault.
    """

    def purge(self, session: str, *, cascade: bool = False) -> list[str]:
        """Deletes a session permanently, and returns the ids of all deleted sessions."""
        return self._call(verbs.maintenance.Purge(session=session, cascade=cascade)).sessions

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
