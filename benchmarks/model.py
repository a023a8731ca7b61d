"""The model server that every contender calls. It has a process of its own, and its clock is the judge."""

import itertools
import multiprocessing
import random
import re
import sysconfig
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers import ANSWER
from tests.fake_model import FakeModel, say, use

SUMMARISER = "summariser"
SUMMARY_SECONDS = 3.0
_SUMMARY_BYTES = 6000
_FILE_ENDS = "End of the file."
_JOB = re.compile(rb"Job (\d+): read (\d+) files, pausing ([\d.]+) s(, then wait)?")
_WORDS = """the session request reply result before after every first last never always because which
context window summary history message value error return import while until between through parse_record
load_settings src/store/reader.py docs/notes.md 200 4096 should could writes reads keeps drops"""


class Failed(Exception):
    """A benchmark could not be carried out, so it has no figure."""


class Exchange(NamedTuple):
    """Times are on the clock of `time.monotonic`, which all processes share."""

    arrived: float
    replied: float
    size: int


class Job(NamedTuple):
    """A session's work: the model asks for `rounds` files, one at a time, and then answers."""

    number: int
    rounds: int
    pause: float
    held: bool
    """The answer waits for `Model.release`."""

    @property
    def prompt(self) -> str:
        return f"Job {self.number}: read {self.rounds} files, pausing {self.pause} s" + (
            ", then wait." if self.held else "."
        )


def prose(size: int, seed: int) -> str:
    chosen = random.Random(seed).choices(_WORDS.split(), k=size // 4)
    return "\n".join(" ".join(chosen[at : at + 12]) + "." for at in range(0, len(chosen), 12))[:size]


def write_files(directory: Path, count: int, size: int = 2000) -> None:
    """The files that jobs read. No two are alike, so nobody gains by storing one for all."""
    for number in range(count):
        (directory / f"{number}.txt").write_text(prose(size - len(_FILE_ENDS), number) + _FILE_ENDS)


def write_source(directory: Path, count: int, size: int = 2000) -> None:
    """The same, cut from the middle of as many modules of the standard library. Prose compresses too well."""
    library = Path(sysconfig.get_path("stdlib"))
    modules = sorted(
        [*library.glob("*.py"), *library.glob("*/*.py")], key=lambda path: (len(path.parts), path)
    )
    texts = (data for path in modules if len(data := path.read_bytes()) > 2 * size and data.isascii())
    for number in range(count):
        text = next(texts).decode()
        (directory / f"{number}.txt").write_text(
            text[len(text) // 2 :][: size - len(_FILE_ENDS)] + _FILE_ENDS
        )


class Model:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._numbers = itertools.count(1)
        self.url: str = pipe.recv()

    def job(self, rounds: int, pause: float = 0, *, held: bool = False) -> Job:
        return Job(next(self._numbers), rounds, pause, held)

    def exchanges(self, job: Job, *, compacted: bool = False) -> list[Exchange]:
        """Those of a finished job. Raises unless it made each request once and sent back every file."""
        found, files = self._ask("exchanges", job.number)
        if len(found) != job.rounds + 1 or (files != job.rounds and not compacted):
            raise Failed(f"A job of {job.rounds} rounds made {len(found)} requests, with {files} files.")
        return list(found)

    def summaries(self) -> list[Exchange]:
        """The calls for a summary since this was last asked."""
        return list(self._ask("exchanges", 0)[0])

    def holding(self) -> int:
        return int(self._ask("holding"))

    def release(self) -> None:
        self._ask("release")

    def _ask(self, verb: str, number: int = 0) -> Any:
        self._pipe.send((verb, number))
        return self._pipe.recv()


@contextmanager
def serving() -> Iterator[Model]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Model(ours)
    finally:
        process.kill()
        process.join()


class _Script:
    """It parses no JSON, so that a long request costs the server little more than a short one."""

    def __init__(self) -> None:
        self.requests: dict[int, list[tuple[Any, int]]] = defaultdict(list)
        self.files: dict[int, int] = {}
        self.held: list[threading.Event] = []

    def __call__(self, request: Any) -> Any:
        if f'"model":"{SUMMARISER}"'.encode() in request.body[:100]:
            self.requests[0].append((request, len(request.body)))
            summary = f"## Goal\n{prose(_SUMMARY_BYTES, len(request.body))}"
            return say(summary).after(SUMMARY_SECONDS)
        job = _JOB.search(request.body)
        assert job, "The request names no job."
        number, earlier = int(job[1]), self.requests[int(job[1])]
        if earlier:
            earlier[-1][0].body = b""  # Only its times are still needed.
        earlier.append((request, len(request.body)))
        if len(earlier) <= int(job[2]):
            return use("read_file", path=f"{len(earlier) - 1}.txt").after(float(job[3]))
        self.files[number] = request.body.count(_FILE_ENDS.encode())
        if job[4]:
            self.held.append(released := threading.Event())
            released.wait()
        return say(ANSWER).after(float(job[3]))


def _serve(pipe: Connection) -> None:
    script = _Script()
    with FakeModel(script, strict=False, keep=False) as server:
        pipe.send(server.url)
        while True:
            match pipe.recv():
                case "exchanges", number:
                    made = script.requests.pop(number, [])
                    found = [Exchange(request.arrived, request.replied, size) for request, size in made]
                    pipe.send((found, script.files.pop(number, 0)))
                case "holding", _:
                    pipe.send(len(script.held))
                case _:
                    while script.held:
                        script.held.pop().set()
                    pipe.send(None)
