"""Decides which hosts a sandboxed command may reach, and holds a connection while the user is asked."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_UNASKED_SECONDS = 120
"""How long a job's connection waits for a tool call, during which the user can be asked."""


def allowed(host: str, port: int, hosts: Sequence[str]) -> bool:
    """Whether a host is on the list. An entry is `host`, `host:port` or `*.host`."""
    name = canonical(host)
    for entry in (urlsplit(f"//{each}") for each in hosts):
        wanted = canonical(entry.hostname or "")
        matches = name.endswith(wanted[1:]) if wanted.startswith("*.") else name == wanted
        if matches and entry.port in (None, port):
            return True
    return False


def canonical(host: str) -> str:
    name = host.lower().removesuffix(".")
    return LOOPBACK[0] if name in LOOPBACK else name


class Gate:
    def __init__(self, hosts: Sequence[str]) -> None:
        self.hosts = hosts
        self.judge: Callable[[str], bool | None] = lambda address: False
        """Decides on a `host:port` that is not listed. None means that the user must be asked."""
        self.refused: dict[str, None] = {}
        self._waiting: dict[str, asyncio.Future[bool]] = {}
        self._asked = ""
        self._arrival = asyncio.Event()

    @property
    def waiting(self) -> list[str]:
        return list(self._waiting)

    def verdict(self, host: str, port: int) -> bool | None:
        return allowed(host, port, self.hosts) or self.judge(_address(host, port))

    async def admits(self, host: str, port: int) -> bool:
        address, verdict = _address(host, port), self.verdict(host, port)
        while verdict is None:
            answer = self._waiting.setdefault(address, asyncio.get_running_loop().create_future())
            self._arrival.set()
            with suppress(TimeoutError):
                verdict = await asyncio.wait_for(asyncio.shield(answer), _UNASKED_SECONDS)
            if verdict is None and not self._asked:
                self._answer(address, verdict := False)
        if not verdict:
            self.refused[address] = None
        return verdict

    async def question(self) -> str:
        """Waits for the next address to ask about. Its connections then wait until `review`."""
        while not self._waiting:
            self._arrival.clear()
            await self._arrival.wait()
        self._asked = next(iter(self._waiting))
        return self._asked

    def review(self, refuse_the_rest: bool = False) -> None:
        self._asked = ""
        self.settle(refuse_the_rest)

    def settle(self, refuse_the_rest: bool = False) -> None:
        """Answers the connections for which there is a verdict by now."""
        for address in self.waiting:
            if (verdict := self.judge(address)) is not None or refuse_the_rest:
                self._answer(address, bool(verdict))

    def _answer(self, address: str, verdict: bool) -> None:
        if answer := self._waiting.pop(address, None):
            answer.set_result(verdict)


def _address(host: str, port: int) -> str:
    name = canonical(host)
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
