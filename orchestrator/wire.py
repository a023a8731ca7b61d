"""How a client finds the engine, and what the two say to each other.

A frame is a four-byte length and one msgpack value. A request is `[verb, arguments]`, and its answer is
`[exit_code, value]`, where the value of a failure is its message.
"""

from pathlib import Path
from typing import NamedTuple

from eventstore.codec import pack
from orchestrator.errors import BadInput

PROTOCOL = 1
HEADER = 4
MAX_FRAME = 512 * 1024 * 1024


class Delta(NamedTuple):
    """Text that a model is writing, from `offset` characters into its reply to `request`."""

    stream: str
    request: int
    offset: int
    text: str


class EngineFiles(NamedTuple):
    """What the engine keeps in the state directory."""

    home: Path

    @property
    def start_lock(self) -> Path:
        """Held by the one command that is starting or stopping the engine."""
        return self.home / "start.lock"

    @property
    def engine_lock(self) -> Path:
        """Held by the engine for as long as it lives."""
        return self.home / "engine.lock"

    @property
    def pointer(self) -> Path:
        """A link to the engine's temporary directory. A socket's path is too short to hold any home's."""
        return self.home / "engine"

    @property
    def cluster(self) -> Path:
        """The address of the Ray cluster to join, kept until `segue down`."""
        return self.home / "cluster"

    @property
    def log(self) -> Path:
        return self.home / "engine.log"


def socket_in(directory: Path) -> str:
    return str(directory / "socket")


def frame(value: object) -> bytes:
    body = pack(value)
    if len(body) > MAX_FRAME:
        raise BadInput(f"One command can carry {MAX_FRAME // 2**20} MB, and this one is larger. Split it.")
    return len(body).to_bytes(HEADER, "big") + body
