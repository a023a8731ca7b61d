"""Many sessions at once: how long they take, and how much memory."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import psutil

from benchmarks.contenders import FLOOR, LANGGRAPH, MB, PEERS, Bench, Ran, memory
from benchmarks.model import Failed, Job, write_files
from benchmarks.rows import Row, Target

_ROUNDS = 10
_CALL_SECONDS = 1
_IDEAL = (_ROUNDS + 1) * _CALL_SECONDS
_ACTORS = 2


def _jobs(bench: Bench, count: int) -> list[Job]:
    return [bench.model.job(_ROUNDS, _CALL_SECONDS) for _ in range(count)]


def _span(bench: Bench, jobs: Sequence[Job]) -> float:
    """From the first request to the last reply."""
    made = [bench.model.exchanges(job) for job in jobs]
    return max(each[-1].replied for each in made) - min(each[0].arrived for each in made)


def _shared(bench: Bench, count: int, at_once: int) -> tuple[float, Ran]:
    jobs = _jobs(bench, count)
    # The clock starts after a peer's imports, so it starts after the actors' too.
    with bench.segue(warm_actors=_ACTORS, pool_size=_ACTORS) as segue:
        segue.warm()
        ran = segue.batch(jobs, math.ceil(at_once / _ACTORS), at_once, sample=True)
    return _span(bench, jobs), ran


def crowd(bench: Bench) -> list[Row]:
    count = bench.sized(200)
    write_files(bench.directory, _ROUNDS)
    seconds, ran = _shared(bench, count, count)
    spans, peaks = {}, {}
    for name in bench.rivals(*PEERS, FLOOR):
        jobs = _jobs(bench, count)
        peaks[name] = bench.peer(name, jobs, sample=True)[0].memory
        spans[name] = _span(bench, jobs)
    work = f"{count} sessions of eleven 1 s calls"
    return [
        Row(work, "s", seconds, spans | {"ideal": _IDEAL}, Target(0.65, PEERS), charted=work),
        Row(
            "Peak memory for that, all processes",
            "MB",
            ran.memory,
            peaks,
            Target(2, (LANGGRAPH,)),
            charted="Memory for those sessions",
        ),
    ]


def thousands(bench: Bench) -> list[Row]:
    at_once = bench.sized(1000)
    count = 10 * at_once
    write_files(bench.directory, _ROUNDS)
    seconds, ran = _shared(bench, count, at_once)
    jobs = _jobs(bench, count)
    # The bare loop gets as many processes as Segue has actors.
    with ThreadPoolExecutor(_ACTORS) as threads:
        shares = (jobs[first::_ACTORS] for first in range(_ACTORS))
        list(threads.map(lambda share: bench.peer(FLOOR, share, at_once // _ACTORS), shares))
    third, early = len(ran.samples) // 3, "in the first third"
    return [
        Row(
            f"{count:,} sessions of eleven 1 s calls, {at_once:,} at a time",
            "s",
            seconds,
            {FLOOR: _span(bench, jobs), "ideal": 10 * _IDEAL},
            Target(1.15, (FLOOR,)),
        ),
        Row(
            "Peak memory in the last third of that, all processes",
            "MB",
            max(ran.samples[-third:]),
            {early: max(ran.samples[:third])},
            Target(1.1, (early,)),
        ),
    ]


def actors(bench: Bench) -> list[Row]:
    jobs = [bench.model.job(_ROUNDS, held=True) for _ in range(bench.sized(32))]
    write_files(bench.directory, _ROUNDS)
    with bench.segue() as segue, ThreadPoolExecutor(1) as background:
        batch = background.submit(segue.batch, jobs, 1)
        try:
            while bench.model.holding() < len(jobs) and not batch.done():
                time.sleep(0.2)
            own = [psutil.Process(pid) for pid in {actor["pid"] for actor in segue.status()["actors"]}]
            if len(own) != len(jobs):
                raise Failed(f"{len(jobs)} sessions ran on {len(own)} actors.") from (
                    batch.exception() if batch.done() else None
                )
            resident = mean(process.memory_info().rss for process in own) / MB
            each, whole = memory(own) / len(own), memory(segue.processes())
        finally:
            bench.model.release()
        batch.result()
    for job in jobs:
        bench.model.exchanges(job)
    return [
        Row(
            f"Memory of each of {len(jobs)} running sessions, an actor each",
            "MB",
            each,
            {
                "with a share of the engine": whole / len(jobs),
                "counting shared pages in full (RSS)": resident,
            },
            Target(69),
        )
    ]
