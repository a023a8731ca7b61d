"""Keeps the versions of files that exist only while a command runs, since a person may have saved them."""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.files import checkpoints, git_folders, ignoring, packs
from orchestrator.files.comparison import CLOCK_LAG
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Owner, Repository
from orchestrator.model.changes import Overwritten
from orchestrator.model.text import visible

EVERY_SECONDS = 0.5
BACK_OFF = 20
"""The pause after a sweep, as a multiple of the processor time that it took."""

_FILE_BYTES = 2**20
_STEP_BYTES = 16 * 2**20
_VERSIONS_OF_A_FILE = 5
_VERSIONS_OF_A_STEP = 50
_OPENING_SECONDS = 1
"""What is written this early is taken for the command's own work."""
_BY_HAND = 5
"""The most files that a person saves between two sweeps."""
_WORD = re.compile(rb"[\w\x80-\xff]+")


class _Sighting(NamedTuple):
    content: bytes
    at: float
    in_bulk: bool


class Sweeper:
    """Holds in memory the text files that change during one step. A step that overwrites none stores none."""

    def __init__(self, repository: Repository, directory: Path, env: Mapping[str, str]) -> None:
        self._repository, self._directory, self._env = repository, directory, env
        self._began, self._room = time.time(), _STEP_BYTES
        self._stamps: dict[str, tuple[int, int]] = {}
        self._seen: dict[str, list[_Sighting]] = {}

    @cached_property
    def _folders(self) -> list[str]:
        recorded = checkpoints.recorded_folders(self._repository)
        return [it for it in recorded if not it.startswith("../") and "/.git/" not in f"/{it}"]

    @cached_property
    def _ignored(self) -> tuple[str, ...]:
        top = ignoring.top_of(self._repository, self._directory)
        return tuple(ignoring.ignored_folders(self._repository, self._directory, top, self._env))

    @property
    def has_versions(self) -> bool:
        return bool(self._seen)

    def sweep(self) -> float:
        """Reads the files that have changed since the last sweep, and returns the seconds until the next."""
        folders = self._folders
        began = time.process_time()  # Sessions that sweep at the same time make each other back off.
        changed = [it for folder in folders for it in self._changed_in(folder)]
        if changed:  # Until then, a command is spared the cost of asking git.
            self._folders = [it for it in folders if not it.startswith(self._ignored)]
            changed = [it for it in changed if not it[0].startswith(self._ignored)]
        bulk = Counter(int(status.st_ctime) for _, status in changed)
        for path, status in changed:
            with suppress(OSError):
                self._read(path, status, in_bulk=bulk[int(status.st_ctime)] > _BY_HAND)
        return max(EVERY_SECONDS, BACK_OFF * (time.process_time() - began))

    def _changed_in(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        with suppress(OSError), os.scandir(f"{self._directory}/{folder}") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if status.st_ctime > self._began - CLOCK_LAG and stat.S_ISREG(status.st_mode):
                        path, stamp = folder + entry.name, (status.st_ctime_ns, status.st_size)
                        if self._stamps.get(path) != stamp:
                            self._stamps[path] = stamp
                            yield path, status

    def _read(self, path: str, status: os.stat_result, in_bulk: bool) -> None:
        # A program's output must leave room for what a person saves.
        if not 0 < status.st_size <= min(_FILE_BYTES, self._room - in_bulk * _STEP_BYTES // 2):
            return
        place = f"{self._directory}/{path}"
        if os.path.realpath(place) != place:  # A confined command could lead it to a file that is hidden.
            return
        with open(os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            content = file.read(_FILE_BYTES) if os.path.samestat(os.fstat(file.fileno()), status) else b""
        earlier = self._seen.get(path, [])
        if not content or b"\0" in content or (earlier and earlier[-1].content == content):
            return
        # A file that only grows, as a log does, loses nothing.
        kept = [it for it in earlier if not content.startswith(it.content)][1 - _VERSIONS_OF_A_FILE :]
        self._seen[path] = kept = [*kept, _Sighting(content, status.st_ctime, in_bulk)]
        self._room += sum(len(it.content) for it in earlier) - sum(len(it.content) for it in kept)

    def store(self, owner: Owner, commits: tuple[str, str]) -> list[Overwritten]:
        """Stores and returns the versions that neither of the step's checkpoints has, oldest first."""
        repository, seen = self._repository, dict(self._seen)
        with repository.locked(), repository.reading() as read:
            sides = [Checkpoint(repository, read, commit) for commit in commits]
            found = sorted(
                (it for path, sightings in seen.items() for it in self._lost(path, sightings, sides)),
                key=lambda it: (not it[0].by_hand, -it[0].at),
            )[:_VERSIONS_OF_A_STEP]
            if not found:
                return []
            with packs.writing(repository) as objects:
                versions = [it._replace(object=objects.add(content)) for it, content in found]
                tree = objects.tree({it.object: False for it in versions})
            repository.keep(owner, tree)
            own = self._made_by_programs([it for it in versions if it.by_hand])
        versions = [
            it._replace(path=visible(it.path), by_hand=it.by_hand and it not in own) for it in versions
        ]
        return sorted(versions, key=lambda it: it.at)

    def _lost(
        self, path: str, sightings: list[_Sighting], sides: list[Checkpoint]
    ) -> Iterator[tuple[Overwritten, bytes]]:
        entries = [it.entry(path) for it in sides]
        if any(it and it.size > 2 * _FILE_BYTES for it in entries):
            return
        names = [it.object if it and it.version.regular else "" for it in entries]
        before, after = (sides[0].read(name) if name else b"" for name in names)
        for content, at, in_bulk in sightings:
            if content != before and not after.startswith(content):
                timely = at > self._began + _OPENING_SECONDS and not in_bulk
                by_hand = bool(timely and names[0]) and _is_discarded(before, content, after)
                yield Overwritten(path, names[0], "", at, by_hand), content

    def _made_by_programs(self, versions: Collection[Overwritten]) -> list[Overwritten]:
        """Returns those of ignored files, and those that the user's git has, as from a checkout."""
        repository, directory = self._repository, self._directory
        if not (versions and (git := git_folders.find(directory))):
            return []
        asked = "".join(f"{it.object}\n" for it in versions).encode()
        env = {"GIT_OBJECT_DIRECTORY": str(git.common / "objects")}
        known = repository.run("cat-file", "--batch-check=%(objectname)", stdin=asked, env=env).decode()
        ignored = ignoring.ignored_files(repository, directory, {it.path for it in versions}, self._env)
        return [it for it in versions if it.path in ignored or it.object in known.splitlines()]


def _is_discarded(before: bytes, saved: bytes, after: bytes) -> bool:
    """Whether most of an edit is gone. Comparing words lets it survive a formatter."""
    old, edited, new = (Counter(_WORD.findall(it)) for it in (before, saved, after))
    added = edited - old
    return after in (before, b"") or (added - (new - old)).total() * 2 > added.total()
