"""These verbs start the engine, stop it and report its status."""

from contextlib import closing, suppress

from eventstore.errors import StoreError
from eventstore.location import Server
from eventstore.opening import open_reader
from orchestrator.model.engine import EngineStatus, SharingEngine
from orchestrator.model.errors import BadInput
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.overdue import unattended
from orchestrator.verbs.verb import Request


class StartEngine(Request, access="local"):
    """Starts the engine, and returns when it is ready to run a session."""

    ray_address: str | None = None

    def handle(self, connection: Connection) -> EngineStatus:
        address = self.ray_address and self.ray_address.strip()
        host, _, port = (address or "").rpartition(":")
        if address not in (None, "auto") and ("://" in host or not (host and port.isdecimal())):
            remedy = "Give its head as HOST:PORT, or `auto`, and run this on one of its nodes."
            raise BadInput(f"`{address}` is not a cluster's address.", remedy)
        connection.link.up(address, connection.env)
        return _status(connection)


class StopEngine(Request, access="local"):
    """Stops the engine. Interrupted work resumes at its next start."""

    def handle(self, connection: Connection) -> bool:
        """Returns whether it was running."""
        running = connection.link.running()
        connection.link.down()
        return running


class ReadEngineStatus(Request, access="read_all"):
    def handle(self, connection: Connection) -> EngineStatus:
        return _status(connection)


def _status(connection: Connection) -> EngineStatus:
    status, location = connection.link.status(), connection.archive.location
    if not isinstance(location, Server):
        with suppress(StoreError):
            return status.model_copy(update={"warning": status.warning or unattended(connection)})
        return status
    found: dict[str, object] = {"database": str(location)}
    try:
        # The archive's own reader would wait for an unreachable database.
        if reader := open_reader(location, timeout=0):
            with closing(reader):
                found["engines"] = tuple(
                    SharingEngine(name=each.id, streams=each.due) for each in reader.engines()
                )
            found["warning"] = status.warning or unattended(connection)
    except StoreError as error:
        found["problem"] = status.problem or str(error)
    return status.model_copy(update=found)
