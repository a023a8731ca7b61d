"""This module saves the workspace's active tab and unsent messages to a local file between runs."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel


class Drafts(BaseModel):
    front: str | None = None
    drafts: dict[str, str] = {}


def _file(home: Path) -> Path:
    return home / "drafts.json"


def load_drafts(home: Path) -> Drafts:
    with suppress(OSError, ValueError):
        return Drafts.model_validate_json(_file(home).read_bytes())
    return Drafts()


def save_drafts(home: Path, before: Drafts, now: Drafts) -> None:
    """Writes only what has changed, since another window may have drafts too."""
    kept = {
        name: text
        for name, text in load_drafts(home).drafts.items()
        if name in now.drafts or name not in before.drafts
    }
    kept |= now.drafts.items() - before.drafts.items()
    with suppress(OSError, ValueError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (new := _file(home).with_suffix(f".{os.getpid()}")).touch(0o600)
        new.write_text(Drafts(front=now.front, drafts=kept).model_dump_json(), encoding="utf-8")
        new.replace(_file(home))
