"""Defines the types that every toolset's `read` function takes and returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

Fields = dict[str, object]


@dataclass(frozen=True)
class Source:
    """The agent file that a toolset stands in."""

    file: Path
    servers: Mapping[str, Fields]
