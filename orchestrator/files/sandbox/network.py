"""Gives a sandboxed session a private loopback on Linux, and forwards connections into and out of it."""

import asyncio
import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from orchestrator.files.sandbox import proxy
from orchestrator.files.sandbox.gate import Gate

PROXY_PORT = 61_128
"""Above the ports that Linux hands out, and unlike any that a project would choose."""
MAX_OPENED = 16
"""How many of the session's ports are opened to the user."""

_ANSWER_SECONDS = 20
_MAX_MIRRORED = 900
_LISTENING = "0A"
_CLAIM = "segue-sandbox-port-"
"""Names an abstract socket for each port that a sandbox has opened, so that other sandboxes leave it free."""

Address = tuple[str, int]


class Network:
    """Raises OSError if it cannot start. `open` must then be called on the event loop."""

    def __init__(self, bwrap: str, gate: Gate, env: Mapping[str, str]) -> None:
        self._gate, self._env = gate, env
        self._tasks: set[asyncio.Future[None]] = set()
        self._opened: dict[int, tuple[asyncio.Server, socket.socket]] = {}
        (self._requests, asked), (self._accepted, passed) = (
            socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(2)
        )
        isolation = ("--unshare-user", "--unshare-net", "--cap-drop", "ALL", "--dev-bind", "/", "/")
        holder = (sys.executable, "-I", "-S", str(Path(__file__).with_name("namespace_holder.py")))
        with asked, passed:
            self._holder = subprocess.Popen(
                [bwrap, *isolation, "--", *holder],
                stdin=asked.fileno(),
                stdout=passed.fileno(),
                stderr=subprocess.PIPE,
                cwd="/",
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                start_new_session=True,
            )
        self._requests.settimeout(_ANSWER_SECONDS)
        assert self._holder.stderr
        with self._holder.stderr as errors:
            if not (said := self._requests.recv(32)):
                cause = errors.read().decode(errors="replace").strip()
                self.close()
                raise OSError(cause)
        self.pid = int(said)
        """The process whose namespaces a command joins."""

    @property
    def alive(self) -> bool:
        return self._holder.poll() is None

    def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._accepted, self._take_connection)

    def close(self) -> None:
        if hasattr(self, "_loop"):
            self._loop.remove_reader(self._accepted)
        self.close_ports()
        for task in self._tasks:
            task.cancel()
        self._requests.close()
        self._accepted.close()
        with suppress(subprocess.TimeoutExpired):
            self._holder.wait(2)

    def mirror_ports(self) -> None:
        """Listens inside on each port of the user's own servers, to learn when a command connects to one."""
        claimed = set(map(int, re.findall(rf"@{_CLAIM}(\d+)", Path("/proc/net/unix").read_text("latin-1"))))
        theirs = [
            it for it in _listening("self") if it[1] not in claimed and self._gate.verdict(*it) is not False
        ]
        self._mirrored = {("127.0.0.1", PROXY_PORT), *theirs[:_MAX_MIRRORED]}
        self._requests.send(json.dumps(list(self._mirrored)).encode())
        self._requests.recv(1)

    def _take_connection(self) -> None:
        said, files, _, _ = socket.recv_fds(self._accepted, 256, 1)
        if not said:
            self._loop.remove_reader(self._accepted)
        for file in files:
            self._run(partial(self._forward_out, socket.socket(fileno=file), *json.loads(said)))

    async def _forward_out(self, connection: socket.socket, host: str, port: int) -> None:
        connection.set_inheritable(False)
        inside = await asyncio.open_connection(sock=connection)
        if port == PROXY_PORT:
            await proxy.serve(self._gate, self._env, *inside)
        else:
            await proxy.serve_port(self._gate, host, port, inside)

    def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work()))
        task.add_done_callback(self._tasks.discard)

    async def open_ports(self) -> dict[int, int]:
        """Lets the user reach the session's servers. Returns the new ones, each with its port outside."""
        mirrored = {port for _, port in self._mirrored}
        servers = {port: host for host, port in reversed(_listening(self.pid)) if port not in mirrored}
        for port in self._opened.keys() - servers.keys():
            self._close_port(port)
        new = {}
        for port in sorted(servers.keys() - self._opened.keys())[: MAX_OPENED - len(self._opened)]:
            with suppress(OSError), ExitStack() as undo:
                try:
                    listener = undo.enter_context(socket.create_server(("127.0.0.1", port)))
                except OSError:
                    listener = undo.enter_context(socket.create_server(("127.0.0.1", 0)))
                claim, outside = undo.enter_context(socket.socket(socket.AF_UNIX)), listener.getsockname()[1]
                claim.bind(f"\0{_CLAIM}{outside}")
                server = await asyncio.start_server(
                    partial(self._forward_in, (servers[port], port)), sock=listener
                )
                self._opened[port], new[port] = (server, claim), outside
                undo.pop_all()
        return new

    def close_ports(self) -> None:
        for port in list(self._opened):
            self._close_port(port)

    def _close_port(self, port: int) -> None:
        for each in self._opened.pop(port):
            each.close()

    def _forward_in(
        self, address: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def forward() -> None:
            with closing(writer), suppress(OSError):
                self._requests.send(b"%d" % (socket.AF_INET6 if ":" in address[0] else socket.AF_INET))
                with socket.socket(fileno=socket.recv_fds(self._requests, 1, 1)[1][0]) as inside:
                    inside.set_inheritable(False)
                    inside.setblocking(False)
                    await self._loop.sock_connect(inside, address)
                    await proxy.join((reader, writer), await asyncio.open_connection(sock=inside.dup()))

        self._run(forward)


def _listening(process: int | str) -> list[Address]:
    """Lists the loopback addresses with a listener in a process's network, IPv4 first."""
    found: list[Address] = []
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path(f"/proc/{process}/net/{table}").read_text().splitlines()[1:]:
                _, local, _, state, *_ = line.split()
                if state == _LISTENING:
                    digits, port = local.split(":")
                    words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
                    host = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
                    host = getattr(host, "ipv4_mapped", None) or host
                    anywhere = ["127.0.0.1"] if host.version == 4 else ["::1", "127.0.0.1"]
                    hosts = anywhere if host.is_unspecified else [str(host)] * host.is_loopback
                    found += [(each, int(port, 16)) for each in hosts]
    return found
