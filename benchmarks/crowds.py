"""Many sessions at once: how long they take, and how much memory."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import psutil

from benchmarks.contenders import FLOOR, LANGGRAPH, LOOPS, OPENHANDS, PEERS, RESTATE, Bench, Ran
from benchmarks.meters import MB, MEMORY, Meter, memory
from benchmarks.model import Failed, Job, write_files
from benchmarks.rows import SEGUE, Row, Target

ROUNDS = 10
_CALL_SECONDS = 1
_IDEAL = (ROUNDS + 1) * _CALL_SECONDS


def _span(bench: Bench, jobs: Sequence[Job]) -> float:
    """From the first request to the last reply."""
    made = [bench.model.exchanges(job) for job in jobs]
    return max(each[-1].replied for each in made) - min(each[0].arrived for each in made)


def _run(
    bench: Bench, name: str, count: int, at_once: int, pause: float, meter: Meter | None
) -> tuple[float, Ran]:
    jobs = [bench.model.job(ROUNDS, pause) for _ in range(count)]
    if name == SEGUE:
        with bench.segue() as segue:
            segue.warm()
            ran = segue.batch(jobs, at_once=at_once, meter=meter)
    else:
        ran, _ = bench.peer(name, jobs, at_once, meter=meter)
    try:
        return _span(bench, jobs), ran
    except Failed as error:
        raise Failed(f"{name}: {error}") from None


def instant(bench: Bench) -> list[Row]:
    count = bench.sized(200)
    write_files(bench.directory, ROUNDS)
    spans = bench.in_turn(lambda name: _run(bench, name, count, count, 0, None)[0], (*LOOPS, FLOOR), float)
    work = f"{count} sessions of eleven calls, with instant replies"
    return [Row(work, "s", spans.pop(SEGUE), spans, Target(0.85, (RESTATE,)))]


def crowd(bench: Bench) -> list[Row]:
    count = bench.sized(200)
    write_files(bench.directory, ROUNDS)
    runs = bench.in_turn(
        lambda name: _run(bench, name, count, count, _CALL_SECONDS, MEMORY),
        (*LOOPS, *(it for it in PEERS if it != OPENHANDS), FLOOR),  # In a crowd it may drop a result.
        lambda run: run[0],
    )
    spans = {name: seconds for name, (seconds, _) in runs.items()}
    peaks = {name: ran.peak for name, (_, ran) in runs.items()}
    work = f"{count} sessions of eleven 1 s calls"
    return [
        Row(work, "s", spans.pop(SEGUE), spans | {"ideal": _IDEAL}, Target(1, (RESTATE,)), charted=work),
        Row(
            "Peak memory for that, all processes",
            "MB",
            peaks.pop(SEGUE),
            peaks,
            Target(2, (LANGGRAPH,)),
            charted="Memory for those sessions",
        ),
    ]


def thousands(bench: Bench) -> list[Row]:
    at_once = bench.sized(1000)
    count = 10 * at_once
    write_files(bench.directory, ROUNDS)
    (seconds, ran), (bare, bare_ran) = (
        _run(bench, name, count, at_once, _CALL_SECONDS, MEMORY) for name in (SEGUE, FLOOR)
    )
    used = [sample.value for sample in ran.samples]
    third, early = len(used) // 3, "in the first third"
    return [
        Row(
            f"{count:,} sessions of eleven 1 s calls, {at_once:,} at a time",
            "s",
            seconds,
            {FLOOR: bare, "ideal": 10 * _IDEAL},
            Target(1.5, (FLOOR,)),
        ),
        Row(
            "Peak memory in the last third of that, all processes",
            "MB",
            max(used[-third:]),
            {early: max(used[:third]), FLOOR: bare_ran.peak},
            Target(1.1, (early,)),
        ),
    ]


def actors(bench: Bench) -> list[Row]:
    jobs = [bench.model.job(ROUNDS, held=True) for _ in range(bench.sized(32))]
    write_files(bench.directory, ROUNDS)
    with bench.segue(sessions_per_actor=1) as segue, ThreadPoolExecutor(1) as background:
        batch = background.submit(segue.batch, jobs)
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
