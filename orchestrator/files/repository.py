"""Runs git on the private repository that stores one directory's checkpoints. Every call blocks.

It reads none of the user's git settings, and writes nothing in the directory.
"""

import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from orchestrator.model.errors import SegueError
from orchestrator.system.engine_files import write_private

GIT_SECONDS = 300

_CONFIG = """\
[core]
repositoryformatversion = 0
filemode = true
compression = 1
fsync = loose-object,reference,index
fsyncMethod = batch
quotePath = false
[gc]
auto = 0
[user]
name = Segue
email = segue@localhost
"""
# These outrank the directory's own attributes, so bytes are stored as they are and no filter runs.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !diff !merge\n"
_ENV = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_DATE": "@0 +0000",
    "GIT_COMMITTER_DATE": "@0 +0000",
    "LC_ALL": "C",
}


TRIAL = 2**40
"""In place of a turn, it marks a trial's checkpoints, which are the first to be pruned."""


class Pruned(SegueError):
    """A checkpoint's content has been deleted, or is on another machine."""


class Owner(NamedTuple):
    """The session and turn that a checkpoint belongs to, for pruning."""

    session: str
    turn: int = 0
    """The event that began the turn."""


def names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def listed(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, checkpoints: Path, directory: str) -> "Repository":
        return cls(checkpoints / hashlib.sha256(os.fsencode(directory)).hexdigest()[:16])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the repository's lock, and creates the repository if needed."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), mode=0o600):
            if not (self.path / "HEAD").exists():
                for folder in ("", "objects", "refs", "info"):
                    (self.path / folder).mkdir(0o700, exist_ok=True)
                texts = {"config": _CONFIG, "info/attributes": _ATTRIBUTES, "HEAD": "ref: refs/heads/none\n"}
                for name, text in texts.items():
                    write_private(self.path / name, text.encode())
            yield

    @contextmanager
    def borrowed(self) -> Iterator["Repository"]:
        """Yields a temporary repository that shares this one's objects, for work that must store nothing."""
        with tempfile.TemporaryDirectory() as folder, (spare := Repository(Path(folder, "git"))).locked():
            (spare.path / "objects" / "info").mkdir()
            (spare.path / "objects/info/alternates").write_bytes(os.fsencode(self.path / "objects"))
            yield spare

    @property
    def directory(self) -> str:
        """The directory that it records. Empty until the first checkpoint."""
        try:
            return os.fsdecode((self.path / "directory").read_bytes())
        except FileNotFoundError:
            return ""

    def pulse(self, session: str) -> Path:
        return self.path / f"pulse-{session}"

    def sightings(self, session: str) -> Path:
        return self.path / f"seen-{session}"

    def start(
        self, *arguments: str, cwd: Path | None = None, env: Mapping[str, str] = {}
    ) -> subprocess.Popen[bytes]:
        own = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(self.path)}
        try:
            return subprocess.Popen(
                ["git", *arguments],
                cwd=cwd or self.path,
                env=_ENV | own | dict(env),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                umask=0o077,
            )
        except OSError as error:
            remedy = "Install git." if error.filename == "git" else ""
            raise SegueError(f"git could not start ({error}).", remedy) from None

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        cwd: Path | None = None,
        env: Mapping[str, str] = {},
        good: Sequence[int] = (0,),
    ) -> bytes:
        try:
            return finish(self.start(*arguments, cwd=cwd, env=env), GIT_SECONDS, stdin, good)
        except TimeoutError:
            raise SegueError(f"git {arguments[0]} did not end within {GIT_SECONDS} s.") from None

    def name(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        """Runs a command that prints one object's name."""
        return self.run(*arguments, stdin=stdin, env=env).decode().strip()

    def store(self, content: bytes) -> str:
        return self.name("hash-object", "-w", "--no-filters", "--stdin", stdin=content)

    @contextmanager
    def reading(self) -> Iterator[Callable[[str], bytes]]:
        """Yields a function that returns an object's content."""
        with ExitStack() as stack:
            started = cache(lambda: stack.enter_context(self.start("cat-file", "--batch")))

            def read(name: str) -> bytes:
                reader = started()
                assert reader.stdin and reader.stdout
                reader.stdin.write(f"{name}\n".encode())
                reader.stdin.flush()
                if not (size := reader.stdout.readline().split()[2:]):
                    raise _pruned()
                return reader.stdout.read(int(size[0]) + 1)[:-1]

            yield read

    def sizes(self, objects: Iterable[str]) -> list[int]:
        wanted = "".join(f"{name}\n" for name in objects).encode()
        found = self.run("cat-file", "--batch-check=%(objectsize)", stdin=wanted) if wanted else b""
        if b" missing\n" in found:
            raise _pruned()
        return list(map(int, found.split()))

    def require(self, objects: Iterable[str]) -> None:
        self.sizes(objects)

    def tree(self, entries: Iterable[tuple[str, int, str]]) -> str:
        """Stores a tree of these paths, modes and objects."""
        lines = listed(f"{mode:o} {name}\t{path}" for path, mode, name in entries)
        with tempfile.TemporaryDirectory(dir=self.path) as folder:
            env = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.run("update-index", "-z", "--index-info", stdin=lines, env=env)
            return self.name("write-tree", env=env)

    def keep(self, owner: Owner, name: str) -> None:
        """Protects an object from pruning with a ref, whose name has the owner and the time."""
        self.run("update-ref", f"refs/sessions/{owner.session}/{int(time.time())}-{owner.turn}-{name}", name)

    def kept(self) -> list["Kept"]:
        found = []
        for ref in self.name("for-each-ref", "--format=%(refname)").split():
            session, rest = ref.split("/")[2:]
            since, *turn, name = rest.split("-")  # Format 2 did not record the turn.
            found.append(Kept(ref, Owner(session, *map(int, turn)), int(since), name))
        return found


class Kept(NamedTuple):
    ref: str
    owner: Owner
    since: int
    object: str


def repositories(checkpoints: Path) -> list[Repository]:
    return [Repository(head.parent) for head in sorted(checkpoints.glob("*/HEAD"))]


def finish(
    process: subprocess.Popen[bytes], seconds: float, stdin: bytes = b"", good: Sequence[int] = (0,)
) -> bytes:
    with process:
        try:
            output, errors = process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            raise TimeoutError from None
    if process.returncode not in good:
        raise SegueError(f"git failed: {errors.decode(errors='replace').strip()[-300:]}")
    return output


def _pruned() -> Pruned:
    return Pruned("The checkpoints that this needs were pruned, or are on another machine.")
