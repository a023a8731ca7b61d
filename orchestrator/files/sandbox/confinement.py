"""One session's sandbox."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from orchestrator.files.sandbox import linux, macos, proxy
from orchestrator.files.sandbox.access import access, table
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Model

_MACOS = sys.platform == "darwin"
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_WITHHELD = {
    *("SSH_AUTH_SOCK", "DOCKER_HOST", "DBUS_SESSION_BUS_ADDRESS", "SEGUE_TOKEN", "NO_PROXY", "no_proxy"),
    *_PROXIES,
    *map(str.upper, _PROXIES),
}
_PROBE_SECONDS = 20


class Confinement:
    def __init__(
        self, cwd: Path, private: Path, state: Path, env: Mapping[str, str], hosts: Sequence[str] = ()
    ) -> None:
        """`private` is the session's own temporary directory, and `state` is Segue's."""
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.private, self.hosts = private.resolve(), hosts
        self._table = partial(table, cwd, private, state, env)
        self._entries = self._table()
        self._proxy: asyncio.Server | None = None
        self._socket: Path | None = None
        self._port: int | None = None

    async def open(self) -> None:
        """Raises SegueError if commands cannot be confined here."""
        await asyncio.to_thread(self.probe)
        if not self.hosts:
            return
        serve = partial(proxy.serve, self.hosts)
        if _MACOS:
            self._proxy = await asyncio.start_server(serve, "127.0.0.1", 0)
            self._port = self._proxy.sockets[0].getsockname()[1]
        else:
            # A socket's path is too short to lie under any state directory.
            self._socket = Path(tempfile.mkdtemp(prefix="segue-proxy-")).resolve() / "socket"
            self._proxy, self._port = await asyncio.start_unix_server(serve, self._socket), linux.PROXY_PORT

    def close(self) -> None:
        if self._proxy:
            self._proxy.close()
        if self._socket:
            shutil.rmtree(self._socket.parent, ignore_errors=True)

    def probe(self) -> None:
        argv, env = self.wrap(["/bin/sh", "-c", ":"], {}, Path("/"))
        try:
            tried = subprocess.run(argv, env=env, capture_output=True, timeout=_PROBE_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _cannot_start(str(error)) from None
        if tried.returncode:
            raise _cannot_start(tried.stderr.decode(errors="replace").strip())

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path
    ) -> tuple[list[str], dict[str, str]]:
        self._entries = self._table()  # The last command may have made a repository.
        kept = {name: value for name, value in env.items() if name not in _WITHHELD}
        if self._port:
            address = f"http://127.0.0.1:{self._port}"
            kept |= {case(name): address for name in _PROXIES for case in (str.lower, str.upper)}
        if _MACOS:
            line = macos.command(argv, self._entries, self._port)
        else:
            line = linux.command(_program(), argv, cwd, self._entries, self.private, self._socket)
        return line, kept | {"TMPDIR": str(self.private)}

    def readable(self, path: Path) -> bool:
        inside = not any(path.is_relative_to(each) for each in ("/proc", "/dev"))
        return inside and access(self._entries, path) != "hidden"

    def writable(self, path: Path) -> bool:
        return access(self._entries, path) == "write"


def _program() -> str:
    """From our own PATH: the session's may lead into the directory that the agent writes in."""
    if found := shutil.which(linux.PROGRAM):
        return found
    raise _cannot_start("bubblewrap is not installed")


def _cannot_start(cause: str) -> BadInput:
    remedy = macos.REMEDY if _MACOS else linux.REMEDY
    return BadInput(f"The sandbox cannot start: {cause.rstrip('.')}.", remedy, code="unavailable")


def require_sandbox() -> None:
    """Raises SegueError if commands cannot be confined on this machine."""
    with tempfile.TemporaryDirectory() as folder:
        Confinement(Path(folder), Path(folder, "private"), Path(folder, "private"), {}).probe()


def require_confinable(models: Iterable[Model]) -> None:
    for model in models:
        if model.external:
            raise BadInput(
                f"The sandbox cannot confine {model.provider}, which runs tools of its own.",
                "Use that agent's own sandbox, and run without Segue's.",
            )
