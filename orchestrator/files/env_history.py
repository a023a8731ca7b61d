"""Remembers which checkpointed files were `.env` files, so that their secrets stay known once they move."""

from collections.abc import Mapping
from contextlib import suppress

from orchestrator.config.env_files import is_env_file
from orchestrator.config.keys import Keys
from orchestrator.config.text_files import MAX_TEXT_BYTES
from orchestrator.files.repository import Pruned, Repository
from orchestrator.files.scanning import Folder
from orchestrator.system.engine_files import write_private

_INDEX = "env-files"
_MOST = 200
"""How many versions are remembered, the newest first."""


def record(repository: Repository, changed: Mapping[str, Folder]) -> None:
    """Adds the `.env` files that a scan has just stored. The caller holds the repository's lock."""
    entries = (
        folder.listing.get(name)
        for path, folder in changed.items()
        for name in folder.unread
        if is_env_file(path + name)
    )
    if found := [it.object for it in entries if it and it.version.regular and it.size <= MAX_TEXT_BYTES]:
        newest = [*dict.fromkeys([*found, *_objects(repository)])][:_MOST]
        write_private(repository.path / _INDEX, "\n".join(newest).encode())


def add_secrets(repository: Repository, keys: Keys) -> None:
    """Adds the secrets of every remembered version to `keys`."""
    with repository.reading() as read:
        for name in _objects(repository):
            with suppress(Pruned):
                keys.learn(read(name))


def _objects(repository: Repository) -> list[str]:
    index = repository.path / _INDEX
    return index.read_text().split() if index.exists() else []
