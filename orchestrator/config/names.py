"""Telling the built-in agent's name from a file's."""

from pathlib import Path

CODER = "coder"


def agent_path(text: str) -> Path:
    """`coder` is the built-in agent and `./coder` is a file, but as paths the two are equal."""
    return Path(text).absolute() if text != CODER and Path(text) == Path(CODER) else Path(text)
