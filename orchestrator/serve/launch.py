"""`HttpServer` loads the agents that `segue serve` or `segue web` offers, and runs the server."""

import resource
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil

from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.serve import app
from orchestrator.serve.access_log import WriteLine
from orchestrator.serve.drain import Drain
from orchestrator.serve.limits import Limits
from orchestrator.serve.origins import canonical, is_loopback
from orchestrator.serve.python_agents import PythonServer
from orchestrator.system.console_address import advertising
from orchestrator.transport.local import Local
from orchestrator.verbs.admin.engine import StartEngine


@dataclass(frozen=True)
class Endpoint:
    host: str
    cert: Path | None
    key: Path | None
    insecure: bool
    public: str | None
    """The address at which other devices reach it, if that is not its own."""

    def __post_init__(self) -> None:
        if self.key and not self.cert:
            raise BadInput("--key needs --cert.")
        if not (self.cert or self.insecure or is_loopback(self.host)):
            clear = f"On {self.host}, tokens would cross the network in the clear."
            raise BadInput(f"{clear} Give --cert, or --insecure.")
        if self.public is not None and not (canonical(self.public) or "").startswith(("http://", "https://")):
            raise BadInput("--url is an address with no path, such as https://segue.example.com.")

    def url(self, port: int, host: str | None = None) -> str:
        host = (host or self.host).strip("[]")
        return f"http{'s' * bool(self.cert)}://{f'[{host}]' if ':' in host else host}:{port}"

    def reachable_at(self, port: int) -> str:
        """Returns an address that a link can have, which 0.0.0.0 is not."""
        if self.public:
            return canonical(self.public) or self.public
        with suppress(ValueError):
            if ip_address(self.host.strip("[]")).is_unspecified:
                return self.url(port, _own_address(six=":" in self.host))
        return self.url(port)


def _own_address(six: bool) -> str:
    family, states = socket.AF_INET6 if six else socket.AF_INET, psutil.net_if_stats()
    cards = (each for name, each in psutil.net_if_addrs().items() if name in states and states[name].isup)
    found = (it.address for each in cards for it in each if it.family == family and "%" not in it.address)
    return next((it for it in found if not is_loopback(it)), "localhost")


class HttpServer:
    def __init__(
        self,
        local: Local,
        endpoint: Endpoint,
        listener: socket.socket,
        teams: Mapping[str, Team],
        references: Sequence[str],
        deps: str | None = None,
        **options: Any,
    ) -> None:
        """The options are `VerbServer`'s."""
        self._local, self._endpoint, self._listener = local, endpoint, listener
        self.port: int = listener.getsockname()[1]
        self.served = PythonServer(
            local, teams, references, deps, address=f"{endpoint.host}:{self.port}", **options
        )

    def run(
        self,
        started: Callable[[], None],
        limits: Limits,
        drain_seconds: float,
        origins: Collection[str] = (),
        log: WriteLine = lambda line: True,
    ) -> None:
        with suppress(ValueError, OSError):  # Each stream takes one of about 1,024 descriptors.
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536) if most > 0 else 10_240, most))

        def begin() -> None:
            self._local.call(StartEngine())
            started()

        endpoint, drain = self._endpoint, Drain(drain_seconds, self.served.tools.close)
        address, public = endpoint.reachable_at(self.port), endpoint.public and canonical(endpoint.public)
        with suppress(KeyboardInterrupt), advertising(self._local.connection.home, address):
            built = app.build(
                self.served, limits, drain, listens_on=endpoint.host, public=public, origins=origins, log=log
            )
            app.run(built, self._listener, drain, endpoint.cert, endpoint.key, begin)
