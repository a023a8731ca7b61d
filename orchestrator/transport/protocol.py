"""The `Transport` protocol is how a front end executes a verb, locally or on a server."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Observer

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Verb(Protocol[R_co]):
    def handle(self, connection: Connection) -> R_co: ...


class Transport(Protocol):
    """Executes verbs, in this process or on a server. Threads may share one."""

    @property
    def env(self) -> Mapping[str, str]:
        """The caller's environment, with which it reads agent files."""

    @property
    def remote(self) -> bool:
        """Whether a server executes the verbs. Their paths are then paths on the server."""

    def call(self, verb: Verb[R], observer: Observer | None = None) -> R:
        """Returns the verb's reply. The observer is called on this thread, and ends the call by raising."""
