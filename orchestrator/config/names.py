"""Tells the built-in agent's name, `coder`, from a file called `./coder`."""

from pathlib import Path

CODER = "coder"


def agent_path(text: str) -> Path:
    """Makes `./coder` absolute, because as a relative path it would equal `coder`."""
    return Path(text).absolute() if text != CODER and Path(text) == Path(CODER) else Path(text)
