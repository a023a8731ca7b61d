"""A checkpoint of a large tree, beside `git status` in the same tree."""

import subprocess
import time
from collections.abc import Callable
from statistics import median

from benchmarks.contenders import Bench
from benchmarks.rows import Row, Target
from orchestrator.files.checkpoints import take
from orchestrator.files.repository import Owner, Repository

_FILES = 50_000
_IN_A_FOLDER = 25
_ROUNDS = 15
_STATUS = "git status"


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def checkpoints(bench: Bench) -> list[Row]:
    tree, count = bench.directory / "tree", max(_IN_A_FOLDER, bench.sized(_FILES))
    files = [tree / f"p{n // 1000}" / f"m{n // _IN_A_FOLDER}" / f"f{n}.py" for n in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"# {file.name}\n" * 40)

    def git(*arguments: str) -> None:
        settings = ["-c", "user.name=Segue", "-c", "user.email=segue@localhost", "-c", "gc.auto=0"]
        subprocess.run(["git", *settings, *arguments], cwd=tree, check=True, capture_output=True)

    time.sleep(2)  # Git reads a file again while it is as young as the index.
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "All")
    repository = Repository.of(bench.directory / "state" / "checkpoints", str(tree))

    def checkpoint() -> None:
        take(repository, tree, Owner("bench"))

    first, rounds = _ms(checkpoint), []
    for number in range(_ROUNDS):
        same = _ms(checkpoint)
        files[number * 997 % count].write_text("changed\n")
        rounds.append((same, _ms(lambda: git("status")), _ms(checkpoint)))
    same, status, changed = map(median, zip(*rounds, strict=True))
    target = Target(2, of=(_STATUS,))
    return [
        Row(f"The first checkpoint of {count:,} files", "s", first / 1000, target=Target(5)),
        Row("A later one, when nothing changed", "ms", same, {_STATUS: status}, target),
        Row("A later one, when a file changed", "ms", changed, {_STATUS: status}, target),
    ]
