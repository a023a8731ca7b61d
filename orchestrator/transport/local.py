"""Verbs carried out in the caller, which has the store at hand."""

import os
from collections.abc import Mapping
from typing import TypeVar

from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Verb

R = TypeVar("R")


class Local:
    def __init__(
        self, home: str | os.PathLike[str] | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self._connection = Connection(home, env)

    def call(self, verb: Verb[R]) -> R:
        return verb.handle(self._connection)
