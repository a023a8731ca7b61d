"""Remembers which checkpointed files were `.env` files or ignored settings.

So their secrets stay known once they are moved or removed.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.config.env_files import is_env_file, secret_files
from orchestrator.config.keys import Keys
from orchestrator.config.local_settings import may_be_settings, suffix_of
from orchestrator.config.text_files import MAX_TEXT_BYTES
from orchestrator.files.repository import Pruned, Repository
from orchestrator.files.scanning import Folder
from orchestrator.system.engine_files import write_private

_INDEX = "env-files"
_MOST = 200
"""How many versions are remembered, the newest first."""


def record(repository: Repository, directory: Path, changed: Mapping[str, Folder]) -> None:
    """Adds such files that a scan has just stored. The caller holds the repository's lock."""
    settings = cache(lambda: set(secret_files(directory, fresh=True).settings))
    entries = (
        (folder.listing.get(name), "" if is_env_file(path + name) else suffix_of(path + name))
        for path, folder in changed.items()
        for name in folder.unread
        if is_env_file(path + name)
        or (may_be_settings(path + name) and directory / path / name in settings())
    )
    if found := [
        it.object + suffix
        for it, suffix in entries
        if it and it.version.regular and it.size <= MAX_TEXT_BYTES
    ]:
        newest = [*dict.fromkeys([*found, *_objects(repository)])][:_MOST]
        write_private(repository.path / _INDEX, "\n".join(newest).encode())


def add_secrets(repository: Repository, keys: Keys) -> None:
    """Adds the secrets of every remembered version to `keys`."""
    with repository.reading() as read:
        for name, _, suffix in (each.partition(".") for each in _objects(repository)):
            with suppress(Pruned):
                keys.learn(read(name), f"settings.{suffix}" if suffix else ".env")


def _objects(repository: Repository) -> list[str]:
    """The object of a settings file is followed by that file's suffix."""
    index = repository.path / _INDEX
    return index.read_text().split() if index.exists() else []
