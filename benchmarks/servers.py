"""The peers' servers. Each run gets a new one, on loopback, that syncs its disk and reports to nobody."""

import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.meters import settle
from benchmarks.model import Failed
from tests import servers

_HOST = "127.0.0.1"
_START_SECONDS = 60


class Server(NamedTuple):
    address: str
    processes: Sequence[psutil.Process] = ()


@contextmanager
def embedded(peers: Path, state: Path) -> Iterator[Server]:
    """No server, but a file."""
    yield Server(str(state / "peer.db"))


@contextmanager
def restate(peers: Path, state: Path) -> Iterator[Server]:
    admin, ingress, node = _free_ports(3)
    settings = {
        "DISABLE_TELEMETRY": "true",
        "LISTEN_MODE": "tcp",
        "BIND_IP": _HOST,
        "ADVERTISED_HOST": _HOST,
        "BIND_PORT": str(node),
        "ADMIN__BIND_ADDRESS": f"{_HOST}:{admin}",
        "INGRESS__BIND_ADDRESS": f"{_HOST}:{ingress}",
        "DEFAULT_NUM_PARTITIONS": "4",  # The default, 24, is meant for more cores.
        "LOG_FILTER": "warn",
    }
    env = {f"RESTATE_{name}": value for name, value in settings.items()}
    with _running([peers / "restate/restate-server"], env, state, admin, ingress) as process:
        yield Server(f"http://{_HOST}:{admin} http://{_HOST}:{ingress}", [process])


@contextmanager
def temporal(peers: Path, state: Path) -> Iterator[Server]:
    (port,) = _free_ports(1)
    options = (
        *("--headless", f"--ip={_HOST}", f"--port={port}", "--db-filename=temporal.db"),
        *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
        "--dynamic-config-value=frontend.enableServerVersionCheck=false",
        "--dynamic-config-value=system.enableActivityEagerExecution=true",
        "--dynamic-config-value=system.enableEagerWorkflowStart=true",
        # The dev server has one shard, which by default hands out tasks only 20 times a second.
        "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
    )
    with _running(
        [peers / "temporal/bin/temporal", "server", "start-dev", *options], {}, state, port
    ) as process:
        yield Server(f"{_HOST}:{port}", [process])


@contextmanager
def postgres(peers: Path, state: Path) -> Iterator[Server]:
    servers.INSTALLED = servers.INSTALLED or str(peers / "postgres")
    if not Path(program := servers.program("postgres")).exists():
        raise Failed(f"There is no {program}. Run `just peers`.")
    with closing(servers.Postgres(durable=True)) as server:
        yield Server(servers.url(server.port), [psutil.Process(server.process.pid)])


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection((_HOST, port)):
        return True
    return False


@contextmanager
def _running(
    command: Sequence[Path | str], env: Mapping[str, str], state: Path, *ports: int
) -> Iterator[psutil.Process]:
    if not (program := Path(command[0])).exists():
        raise Failed(f"There is no {program}. Run `just peers`.")
    log, deadline = state / "server.log", time.monotonic() + _START_SECONDS
    with (
        log.open("wb") as file,
        subprocess.Popen(
            command, cwd=state, env={"HOME": str(state), **env}, stdout=file, stderr=file
        ) as server,
    ):
        try:
            while not all(map(_listens, ports)):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"{program.name} did not start: {log.read_text()[-2000:]}")
                time.sleep(0.1)
            settle(process := psutil.Process(server.pid), program.name)
            yield process
        finally:
            server.kill()
