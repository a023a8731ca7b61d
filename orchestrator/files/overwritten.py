"""Keeps the versions of files that exist only while a command or job runs: a person may have saved them."""

import os
import re
import stat
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile, zip_longest
from pathlib import Path

from orchestrator.files import checkpoints, git_folders, ignoring, omissions, packs, saves
from orchestrator.files.comparison import CLOCK_LAG
from orchestrator.files.listings import Checkpoint
from orchestrator.files.repository import Owner, Repository
from orchestrator.files.scanning import MAX_FILES
from orchestrator.files.sightings import LARGE_BYTES, Kind, Sighting, Sightings
from orchestrator.model.changes import Overwritten
from orchestrator.model.errors import SegueError
from orchestrator.model.text import visible

EVERY_SECONDS = 0.5
BACK_OFF = 20
"""The pause after a sweep, as a multiple of the processor time that it took."""

_WAKE_SECONDS = 0.25
_VERSIONS_OF_A_STEP = 200
_STEP_BYTES = 200 * 2**20
_OPENING_SECONDS = 1
"""What is written this early is taken for the command's own work."""
_BY_HAND = 5
"""The most files that a person saves in a second."""
_WORD = re.compile(rb"[\w\x80-\xff]+")

_BULK_OF_A_GROUP = 100

_Changed = list[tuple[str, os.stat_result]]
_Group = tuple[str, str]


def _group(path: str, output: str = "") -> _Group:
    """Limits are kept for each output folder and file type, so that `*.o` never crowds out a source file."""
    return output, os.path.splitext(path)[1].rstrip("0123456789")


class Sweeper:
    """Copies the files that change during one step. A step that overwrites none stores none."""

    def __init__(
        self, repository: Repository, directory: Path, env: Mapping[str, str], session: str, began: float = 0
    ) -> None:
        """With `began`, it takes over a step that began then, in a process that was killed."""
        self._repository, self._directory, self._env = repository, directory, env
        self._began, self._swept = began or time.time(), bool(began)
        self._seen, self._lock, self._over = Sightings(repository.sightings(session)), threading.Lock(), False
        self._stamps: dict[str, tuple[int, int]] = {}
        self._growing: dict[str, tuple[int, int]] = {}
        """The stamps of large files that have changed since they were copied."""
        self._output: set[str] = set()
        """The ignored folders, and the outermost new ones."""
        self._output_due = 0.0
        self._rebuildable: set[str] = set()
        self._watcher: saves.Watcher | None = None
        self._together = Counter[tuple[_Group, int]]()
        """How many files of each group were written in each second."""
        self._bulk: dict[_Group, set[str]] = {}
        """The files of each group that were copied although they came with many others."""
        if began:
            self._seen.load(began - EVERY_SECONDS)

    @cached_property
    def _coverage(self) -> checkpoints.Coverage:
        return checkpoints.coverage(self._repository)

    @cached_property
    def _folders(self) -> list[str]:
        """Those that every sweep lists."""
        return self._recorded

    @cached_property
    def _recorded(self) -> list[str]:
        return [it for it in self._coverage.folders if not it.startswith("../") and "/.git/" not in f"/{it}"]

    @cached_property
    def _ignored(self) -> tuple[str, ...]:
        top = ignoring.top_of(self._repository, self._directory)
        return tuple(ignoring.ignored_folders(self._repository, self._directory, top, self._env))

    @property
    def has_versions(self) -> bool:
        return bool(self._seen.of)

    def _begin(self) -> bool:
        """Returns whether the step goes on."""
        if not (self._swept or self._over):  # By now the log has what the last step kept.
            self._swept = True
            self._seen.clear()
        return not self._over

    def watch(self, over: threading.Event) -> None:
        """Copies files as they are saved, until `over` is set. Sweeps find those that this misses."""
        with suppress(SegueError, OSError), saves.watching(self._directory) as watcher:
            if not watcher:
                return
            for folder in sorted(self._recorded, key=lambda it: it.count("/")):
                if not over.is_set():
                    watcher.add(folder)
            self._watcher = watcher
            try:
                self.sweep(over)  # For what was saved before its folder was watched.
                self._follow(watcher, over)
            finally:
                with self._lock:
                    self._watcher = None

    def _follow(self, watcher: saves.Watcher, over: threading.Event) -> None:
        output, output_due = set[str](), 0.0
        while not over.is_set():
            paths = watcher.read(max(0, output_due - time.monotonic()) if output else _WAKE_SECONDS)
            began, own = time.thread_time(), {it for it in paths if self._is_in_project(it)}
            output |= paths - own
            self._copy_saved(own)
            pause = BACK_OFF * (time.thread_time() - began)
            # A build's folders have a pause of their own, so that they never delay the rest.
            if output and time.monotonic() >= output_due:
                began = time.thread_time()
                self._copy_saved_output(output)
                output, output_due = set(), time.monotonic() + BACK_OFF * (time.thread_time() - began)
            over.wait(pause)

    def _is_in_project(self, path: str) -> bool:
        """Whether it is a file in a folder that is neither new nor ignored."""
        folder = path[: path.rfind("/") + 1]
        return folder != path and folder in self._coverage.folders and not path.startswith(self._ignored)

    def _saved(self, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        for path in paths:
            with suppress(OSError):
                if self._is_new(path, status := os.lstat(f"{self._directory}/{path}")):
                    yield path, status

    def _copy_saved(self, paths: set[str]) -> None:
        with self._lock:
            if self._begin():
                self._copy([*self._saved(paths)])

    def _copy_saved_output(self, paths: set[str]) -> None:
        with self._lock:
            if self._begin():
                skipped = tuple(self._rebuildable)
                paths = {it for it in paths if not it.startswith(skipped)}
                folders = {it for it in paths if it.endswith("/")}
                self._sweep_output({*filter(self._is_covered, folders)}, self._saved(paths - folders))

    def sweep(self, over: threading.Event | None = None) -> float:
        """Copies the files that have changed since the last sweep, and returns the seconds until the next."""
        with self._lock:
            if not self._begin():
                return EVERY_SECONDS
            folders = self._folders
            began = time.process_time()  # Sessions that sweep at the same time make each other back off.
            wanted = takewhile(lambda _: not (over and over.is_set()), folders)
            changed = [it for folder in wanted for it in self._changed_in(folder, self._output)]
            if changed:  # Until then, a command is spared the cost of asking git.
                self._output.update(it for it in folders if it.startswith(self._ignored))
                self._folders = [it for it in folders if it not in self._output]
                self._copy([it for it in changed if not it[0].startswith(self._ignored)])
            pause = max(EVERY_SECONDS, BACK_OFF * (time.process_time() - began))
            if time.monotonic() >= self._output_due:
                began = time.process_time()
                self._sweep_output(set(self._output))
                self._output_due = time.monotonic() + BACK_OFF * (time.process_time() - began)
            return pause

    def _sweep_output(self, waiting: set[str], saved: Iterable[tuple[str, os.stat_result]] = ()) -> None:
        changed, room = dict(saved), MAX_FILES
        while waiting and room > 0:
            found = [*self._changed_in(waiting.pop(), waiting)]
            changed.update(found)
            room -= 1 + len(found)
        by_top = dict[str, _Changed]()
        for path, status in changed.items():
            by_top.setdefault(path.partition("/")[0], []).append((path, status))
        for top, files in by_top.items():
            self._copy(files, top)

    def _is_new(self, path: str, status: os.stat_result) -> bool:
        recent = stat.S_ISREG(status.st_mode) and status.st_ctime > self._began - CLOCK_LAG
        return recent and self._stamps.get(path) != (status.st_ctime_ns, status.st_size)

    def _changed_in(self, folder: str, new_folders: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Also adds to `new_folders`. It passes over whatever a checkpoint would leave out."""
        recorded = self._coverage.folders
        if self._watcher and folder not in recorded:
            self._watcher.add(folder)  # Before it is listed, so that no save falls between the two.
        with suppress(OSError), os.scandir(f"{self._directory}/{folder}") as listing:
            entries = {it.name: it for it in listing}
            if folder not in recorded and omissions.rebuildable(Path(folder).name, entries):
                self._rebuildable.add(folder)
                return
            for name, entry in entries.items():
                with suppress(FileNotFoundError):
                    status, path = entry.stat(follow_symlinks=False), folder + name
                    if self._is_new(path, status):
                        yield path, status
                    elif stat.S_ISDIR(status.st_mode) and f"{path}/" not in recorded:
                        new_folders.update(filter(self._is_covered, [f"{path}/"]))

    def _is_covered(self, folder: str) -> bool:
        """Whether a checkpoint would look into a folder that it has not recorded."""
        place = self._directory / folder
        if place.name == ".git" or omissions.rebuildable(place.name, ()):
            return False
        with suppress(OSError):
            own = self._repository.path.parent.parent.resolve() == place
            return not (own or omissions.identity(place, place.lstat()) in self._coverage.omitted)
        return False

    def _copy(self, changed: _Changed, output: str = "") -> None:
        kind: Kind = "output" if output else "project"
        self._together.update((_group(path, output), int(status.st_ctime)) for path, status in changed)
        for path, status in changed:
            stamp, large = (status.st_ctime_ns, status.st_size), status.st_size > LARGE_BYTES
            # One that keeps changing, as a database does, is copied again only once it is still.
            if large and path in self._stamps and self._growing.get(path) != stamp:
                self._growing[path] = stamp
                continue
            self._stamps[path] = stamp
            if bulk := self._is_bulk(path, status.st_ctime, output):
                copied = self._bulk.setdefault(_group(path, output), set())
                if len(copied) >= _BULK_OF_A_GROUP and path not in copied:
                    continue
                copied.add(path)
            with suppress(OSError):
                self._read(path, status, "bulk" if bulk else kind)

    def _is_bulk(self, path: str, at: float, output: str = "") -> bool:
        return self._together[_group(path, output), int(at)] > _BY_HAND

    def _read(self, path: str, status: os.stat_result, kind: Kind) -> None:
        size, place = status.st_size, f"{self._directory}/{path}"
        if not (0 < size <= omissions.MAX_FILE_BYTES and self._seen.has_room(path, kind, size)):
            return
        if os.path.realpath(place) != place:  # A confined command could lead it to a file that is hidden.
            return
        with open(os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if os.path.samestat(os.fstat(file.fileno()), status) and (content := file.read(size)):
                self._seen.add(path, status.st_ctime, kind, content)

    def store(
        self, owner: Owner, commits: tuple[str, str], ended: bool = True, by_job: bool = False
    ) -> list[Overwritten]:
        """Stores and returns the versions that neither of the step's checkpoints has, oldest first.

        `by_job` means that only a job ran, so that most are a person's own earlier drafts.
        """
        repository, seen = self._repository, self._seen
        with self._lock, repository.locked(), repository.reading() as read:
            self._over = True
            sides = [Checkpoint(repository, read, commit) for commit in commits]
            lost = [it for path, sightings in seen.of.items() for it in self._lost(path, sightings, sides)]
            lost.sort(key=lambda it: (not it[1].by_hand, it[0].kind == "bulk", not it[1].base, -it[0].at))
            found, room = dict[Sighting, Overwritten](), _STEP_BYTES
            for sighting, version in lost:
                if sighting.size <= room and len(found) < _VERSIONS_OF_A_STEP:
                    found[sighting], room = version, room - sighting.size
            if ended:  # The others stay until the next step, since a kill may still keep them out of the log.
                seen.remove([it for sightings in seen.of.values() for it in sightings if it not in found])
            if not found:
                return []
            with packs.writing(repository) as objects:
                versions = [it._replace(object=objects.add(seen.content(its))) for its, it in found.items()]
                tree = objects.tree({it.object: False for it in versions})
            repository.keep(owner, tree)
            by_hand = [it for it in versions if it.by_hand]
            own = by_hand if by_job else self._made_by_programs(by_hand)
        versions = [
            it._replace(path=visible(it.path), by_hand=it.by_hand and it not in own) for it in versions
        ]
        return sorted(versions, key=lambda it: it.at)

    def _lost(
        self, path: str, sightings: Sequence[Sighting], sides: list[Checkpoint]
    ) -> Iterator[tuple[Sighting, Overwritten]]:
        entries = [it.entry(path) for it in sides]
        names = [it.object if it and it.version.regular else "" for it in entries]
        before, after = (sides[0].read(name) if name else b"" for name in names)
        for it, later in zip_longest(sightings, sightings[1:]):
            if not it.begins(after) and (content := self._seen.content(it)) not in (before, b""):
                timely = it.at > self._began + _OPENING_SECONDS and it.kind == "project"
                # A draft lives on in the next save.
                by_hand = bool(timely and names[0] and not self._is_bulk(path, it.at)) and all(
                    _is_discarded(before, content, then)
                    for then in (after, self._seen.content(later) if later else after)
                )
                yield it, Overwritten(path, names[0], "", it.at, by_hand)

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
    if after in (before, b""):
        return True
    if b"\0" in saved or max(map(len, (before, saved, after))) > 2 * LARGE_BYTES:
        return False
    old, edited, new = (Counter(_WORD.findall(it)) for it in (before, saved, after))
    added = edited - old
    return (added - (new - old)).total() * 2 > added.total()
