"""`Site` knows the addresses at which the console answers, which every request is checked against."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from orchestrator.serve.origins import canonical, is_loopback


@dataclass(frozen=True)
class Site:
    listens_on: str = "127.0.0.1"
    public: str | None = None
    """The origin at which other devices reach it, such as a proxy's or a tunnel's."""

    def answers_to(self, host_header: str) -> bool:
        """Refuses other names, since a web page can point its own at this machine."""
        if not (name := urlsplit(canonical(f"http://{host_header}") or "").hostname):
            return False
        if is_loopback(name) or name == urlsplit(self.public or "").hostname:
            return True
        if is_loopback(self.listens_on):
            return False
        with suppress(ValueError):
            return bool(ip_address(name))
        machine = socket.gethostname().lower()
        return name in (self.listens_on.lower(), machine, f"{machine}.local")

    def is_own(self, origin: str, host_header: str) -> bool:
        """Another port of the same host is foreign: it may be a server that an agent started."""
        own = {self.public, *(canonical(f"{scheme}://{host_header}") for scheme in ("http", "https"))}
        return canonical(origin) in own - {None}


def local_path(given: str) -> str:
    """Returns the address to go to after signing in, which must not lead to another site."""
    return given if given[:1] == "/" and given[1:2] not in ("/", "\\") and given.isprintable() else "/"
