"""Recording a directory as it is. A checkpoint is a commit: its files, and notes on what git cannot hold."""

import itertools
import json
import os
import re
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from orchestrator.files.repository import Repository, finish, listed, names
from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import write_private

MAX_FILE_BYTES = 10 * 2**20
MAX_FILES = 200_000
MAX_BYTES = 2**30
"""`MAX_FILES` and `MAX_BYTES` limit what one checkpoint may add."""
SCAN_SECONDS = 10
TRY_AGAIN_SECONDS = 3600
"""How long a folder that was too large is not looked through again."""

_EMPTY_FILE = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_YOUNG_SECONDS = 3600
_NAMED_KEPT = 500
_FOLDERS_WALKED = 50
_PATHS_ON_A_LINE = 200


@dataclass(frozen=True)
class Notes:
    """A stored format, as JSON."""

    usual: int = 0o644
    """The permissions of a plain file here."""
    modes: dict[str, int] = field(default_factory=dict)
    """Permissions other than the usual ones."""
    bare: list[str] = field(default_factory=list)
    """Folders that hold no recorded file."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """Files that are too large or cannot be read, each with its size and time."""
    named: list[str] = field(default_factory=list)
    """The latest paths that file tools wrote, which are recorded even if they are ignored."""
    partial: str = ""
    """Why only `named` is recorded."""

    def permissions(self, executable: bool) -> int:
        return self.usual | (self.usual & 0o444) >> 2 if executable else self.usual


@dataclass(frozen=True)
class _Last:
    """The latest checkpoint, which the index matches."""

    top: str
    notes: Notes
    commit: str = ""
    session: str = ""
    fresh: list[str] = field(default_factory=list)
    """Files that were changed just then. Git's clock counts seconds, so it would miss another change."""
    scanned: float = 0
    kept: float = 0
    """When its age for pruning began."""


class _TooLarge(Exception):
    pass


def take(repository: Repository, directory: Path, session: str, named: Collection[str] = ()) -> str:
    """`named` are paths from `directory` that a file tool writes."""
    with repository.locked():
        record = repository.path / "last.json"
        try:
            fields = json.loads(record.read_bytes())
            last = _Last(**fields | {"notes": Notes(**fields["notes"])})
        except (FileNotFoundError, ValueError):
            last = _begin(repository, directory)
        # If we are killed from here on, the index is ahead of the notes, and both are made again.
        record.unlink(missing_ok=True)
        now = _Scan(repository, directory, last).update(named)
        if (now.commit, session) != (last.commit, last.session) or time.time() - last.kept > _YOUNG_SECONDS:
            repository.keep(session, now.commit)
            now = replace(now, session=session, kept=time.time())
        write_private(record, json.dumps(vars(now) | {"notes": vars(now.notes)}).encode())
        return now.commit


def notes_of(repository: Repository, *commits: str) -> list[Notes]:
    return [Notes(**json.loads(body.partition(b"\n\n")[2])) for body in repository.contents(commits)]


def top_of(repository: Repository, directory: Path) -> Path:
    """The folder whose ignore rules hold: the top of the user's repository, unless they hide all of this."""
    top = next((each for each in (directory, *directory.parents) if (each / ".git").exists()), directory)
    if top == directory:
        return top
    arguments, env = ("check-ignore", "--no-index", "-z", "--stdin"), {"GIT_WORK_TREE": str(top)}
    inside = listed([f"./{directory.relative_to(top)}/"])
    return directory if repository.run(*arguments, stdin=inside, cwd=top, env=env, good=(0, 1)) else top


def _begin(repository: Repository, directory: Path) -> _Last:
    (repository.path / "index").unlink(missing_ok=True)
    top, state = top_of(repository, directory), repository.path.parent.parent.resolve()
    rules = b""
    with suppress(OSError):
        rules = (top / ".git" / "info" / "exclude").read_bytes()
    if state != directory and state.is_relative_to(directory):
        rules += b"\n/" + os.fsencode(re.sub(r"([*?\[\\ ])", r"\\\1", str(state.relative_to(top)))) + b"/\n"
    write_private(repository.path / "info" / "exclude", rules)
    return _Last(str(top), Notes(usual=stat.S_IMODE((repository.path / "config").stat().st_mode)))


class _Scan:
    def __init__(self, repository: Repository, directory: Path, last: _Last) -> None:
        self._repository, self._directory, self._last = repository, directory, last
        self._env = {"GIT_WORK_TREE": last.top, "GIT_LITERAL_PATHSPECS": "1"}
        self._prefix = f"{directory.relative_to(last.top)}/".removeprefix("./")
        self._began = time.time()

    def update(self, named: Collection[str]) -> _Last:
        last, before = self._last, self._last.notes
        known = [*(path for path in before.named if path not in named), *named][-_NAMED_KEPT:]
        partial, scanned = before.partial, last.scanned
        changed, folders, files = set(named), list[str](), {}
        if not partial or self._began - scanned > TRY_AGAIN_SECONDS:
            try:
                found, folders = self._changed()
                files = self._examine({*found, *changed, *last.fresh, *before.skipped}, named)
                changed.update(found)
                partial, scanned = "", 0
            except _TooLarge as error:
                partial = (
                    f"{self._directory} is too large to record ({error}), so only file tools are covered."
                )
                scanned = self._began
        if partial:
            files = self._examine(changed, named)
        notes = replace(before, named=known, partial=partial, modes=dict(before.modes), skipped={})
        present, absent = self._sort(files, notes, named)
        if absent := [path for path in absent if path in changed and path not in before.skipped]:
            self._git("update-index", "--force-remove", "-z", "--stdin", stdin=listed(absent))
        if added := [path for path in present if path in changed]:
            self._git("update-index", "--add", "--replace", "--remove", "-z", "--stdin", stdin=listed(added))
        if not partial:
            notes = replace(notes, bare=self._bare(folders, added, absent))
        fresh = [path for path in present if (status := files[path]) and status.st_ctime > self._began - 2]
        commit = last.commit
        if added or absent or notes != before or not commit:
            message = json.dumps(asdict(notes), sort_keys=True).encode()
            commit = self._repository.name("commit-tree", self._tree(), stdin=message)
        return replace(last, notes=notes, commit=commit, fresh=fresh, scanned=scanned)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self._repository.run(*arguments, stdin=stdin, cwd=self._directory, env=self._env)

    def _look(self, *commands: Iterable[str], env: dict[str, str] | None = None) -> list[list[str]]:
        """Runs the commands side by side, within what is left of the time for a scan."""
        started = [
            self._repository.start(*each, cwd=self._directory, env=self._env | (env or {}))
            for each in commands
        ]
        try:
            return [names(finish(each, self._began + SCAN_SECONDS - time.time())) for each in started]
        except TimeoutError:
            raise _TooLarge(f"listing it takes over {SCAN_SECONDS} s") from None
        finally:
            for each in started:
                with each:
                    each.kill()

    def _changed(self) -> tuple[list[str], list[str]]:
        """The files that differ from the index, and the folders that it has nothing of."""
        modified, new = self._look(
            ["diff-files", "-z", "--relative", "--name-only"], _untracked([], "--directory")
        )
        folders = [path for path in new if path.endswith("/")]
        # A file that became a folder hides what is in it until it leaves the index.
        if replaced := [path for path in modified if stat.S_ISDIR(self._mode(path))]:
            self._git("update-index", "--force-remove", "-z", "--stdin", stdin=listed(replaced))
            folders += [f"{path}/" for path in replaced]
        found, below, entered = [*modified, *(path for path in new if path[-1] != "/")], folders, set[str]()
        while below:
            [inside] = self._look(_untracked(below))
            found += [path for path in inside if path[-1] != "/"]
            # Git enters a repository inside this one only if the index has something under it.
            below = [path for path in inside if path[-1] == "/" and path not in entered]
            if below:
                entered.update(below)
                found += (stand_ins := [f"{path}.segue-entered" for path in below])
                lines = listed(f"100644 {_EMPTY_FILE}\t{self._prefix}{path}" for path in stand_ins)
                self._repository.store(b"")
                self._git("update-index", "-z", "--index-info", stdin=lines)
        if not self._last.commit:
            found += self._tracked_though_ignored()
        if len(found) > MAX_FILES:
            raise _TooLarge(f"it has over {MAX_FILES:,} files")
        return found, folders

    def _tracked_though_ignored(self) -> list[str]:
        index = Path(self._last.top, ".git", "index")
        with suppress(SegueError):  # An index in a format that only its own repository can read.
            if index.is_file():
                command = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
                return self._look(command, env={"GIT_INDEX_FILE": str(index)})[0]
        return []

    def _mode(self, path: str) -> int:
        return status.st_mode if (status := status_of(self._directory, path, {})) else 0

    def _examine(self, paths: Iterable[str], named: Collection[str]) -> dict[str, os.stat_result | None]:
        folders: dict[str, bool] = {}
        files = {path: status_of(self._directory, path, folders) for path in paths}
        sizes = (s.st_size for path, s in files.items() if s and path not in named)
        if sum(size for size in sizes if size <= MAX_FILE_BYTES) > MAX_BYTES:
            raise _TooLarge(f"it holds over {MAX_BYTES // 2**30} GiB")
        return files

    def _sort(
        self, files: dict[str, os.stat_result | None], notes: Notes, named: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """The paths to record and those to forget. It brings the notes on each up to date."""
        present, absent = [], []
        for path, status in files.items():
            notes.modes.pop(path, None)
            if status and stat.S_ISLNK(status.st_mode):
                present.append(path)
            elif not (status and stat.S_ISREG(status.st_mode)):
                absent.append(path)
            elif (status.st_size > MAX_FILE_BYTES and path not in named) or not os.access(
                f"{self._directory}/{path}", os.R_OK
            ):
                notes.skipped[path] = [status.st_size, status.st_mtime_ns]
                absent.append(path)
            else:
                present.append(path)
                if (mode := stat.S_IMODE(status.st_mode)) != notes.permissions(bool(mode & 0o100)):
                    notes.modes[path] = mode
        return present, absent

    def _bare(self, folders: list[str], added: list[str], absent: list[str]) -> list[str]:
        if added or absent:
            tops = {f"{path.partition('/')[0]}/" for path in (*folders, *absent) if "/" in path}
            output = self._git(*_untracked(sorted(tops), "--directory")) if tops else b""
            folders = [path for path in names(output) if path.endswith("/")]
        bare = set()
        for folder in folders:
            for inner, below, _ in itertools.islice(os.walk(self._directory / folder), _FOLDERS_WALKED):
                below[:] = sorted(name for name in below if name != ".git")
                bare.add(f"{os.path.relpath(inner, self._directory)}/")
        return sorted(bare - {"./"})

    def _tree(self) -> str:
        if not self._prefix:
            return self._repository.name("write-tree")
        # It fails if there is no file under the prefix.
        found = self._repository.run("write-tree", f"--prefix={self._prefix}", good=(0, 128))
        return found.decode().strip() or self._repository.name("write-tree")


def _untracked(under: list[str], *options: str) -> list[str]:
    paths = under if len(under) <= _PATHS_ON_A_LINE else []
    return ["ls-files", "-z", "--others", "--exclude-standard", *options, "--", *paths]


def status_of(directory: Path, path: str, folders: dict[str, bool]) -> os.stat_result | None:
    """None if there is no such file, or the way to it leads through a link. `folders` is a cache."""
    parent = path.rpartition("/")[0]
    if parent and parent not in folders:
        above = status_of(directory, parent, folders)
        folders[parent] = above is not None and stat.S_ISDIR(above.st_mode)
    try:
        return os.lstat(f"{directory}/{path}") if folders.get(parent, True) else None
    except OSError:
        return None


def changed_since(directory: Path, paths: Iterable[str], when: float) -> set[str]:
    folders: dict[str, bool] = {}
    return {p for p in paths if (status := status_of(directory, p, folders)) and status.st_ctime > when}
