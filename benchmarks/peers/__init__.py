"""The same work in other frameworks. Each module is a program for the peers' own virtual environment."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

MODEL = "claude-sonnet-5-5"
KEY = "dummy-key"
INSTRUCTION = "Read the files that you are asked to."
MAX_TOKENS = 1024
ANSWER = "Done."


class Orders(NamedTuple):
    url: str
    prompts: list[str]
    """One for each session."""
    database: str
    """A file, or the address of the peer's server."""
    at_once: int
    """Only the hand-written loops keep to this. The others start all their sessions together."""


def orders() -> Orders:
    return Orders(*json.load(sys.stdin))


async def read_file(path: str) -> str:
    """Read a text file."""
    # A plain function would be sent to a thread, which takes longer than reading a small file does.
    return Path(path).read_text()
