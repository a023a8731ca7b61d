"""What a step costs in time and on disk, in one long session."""

from itertools import pairwise
from statistics import median
from typing import NamedTuple

from benchmarks.contenders import DELTA, DURABLE, FLOOR, LOOPS, PEERS, RESTATE, Bench, disk
from benchmarks.meters import MB
from benchmarks.model import Job, write_files, write_source
from benchmarks.rows import SEGUE, Row, Target

_ENDS = 20
_CONVERSATION = "the conversation itself"


class Session(NamedTuple):
    steps: list[float]
    """Milliseconds from each reply being sent to the next request being received."""
    conversation: float
    stored: float


def _measured(bench: Bench, job: Job, stored: float) -> Session:
    made = bench.model.exchanges(job)
    steps = [1000 * (second.arrived - first.replied) for first, second in pairwise(made)]
    return Session(steps, made[-1].size / MB, stored)


def _segue(bench: Bench, rounds: int) -> Session:
    job = bench.model.job(rounds)
    with bench.segue() as segue:
        segue.warm()
        segue("run", bench.agent_file(), job.prompt)
    return _measured(bench, job, disk(segue.home))


def _peer(bench: Bench, name: str, rounds: int) -> Session:
    job = bench.model.job(rounds)
    _, state = bench.peer(name, [job])
    return _measured(bench, job, disk(state))


def steps(bench: Bench) -> list[Row]:
    rounds = bench.sized(200, 2 * _ENDS)
    write_source(bench.directory, rounds)
    theirs = bench.in_turn(
        lambda name: _segue(bench, rounds) if name == SEGUE else _peer(bench, name, rounds),
        (*LOOPS, *PEERS, DELTA, FLOOR),
        lambda session: median(session.steps),
    )
    ours = theirs.pop(SEGUE)
    stored = {name: theirs[name].stored for name in bench.rivals(*DURABLE)}
    return [
        Row(
            f"Overhead per step, median of {rounds}",
            "ms",
            median(ours.steps),
            {name: median(session.steps) for name, session in theirs.items()},
            Target(0.7, (RESTATE,)),
            charted=f"Overhead per step, over {rounds} rounds",
        ),
        Row(
            f"The last {_ENDS} steps over the first {_ENDS}",
            "×",
            _growth(ours),
            {name: _growth(session) for name, session in theirs.items()},
            Target(1.5),
        ),
        Row(
            "Stored after a clean stop",
            "MB",
            ours.stored,
            stored | {_CONVERSATION: ours.conversation},
            Target(1, (_CONVERSATION, *stored)),
            charted="Stored for that session",
        ),
    ]


def long(bench: Bench) -> list[Row]:
    rounds = bench.sized(200, 2 * _ENDS)
    write_files(bench.directory, 10 * rounds)
    short, tenfold, floor = (
        _segue(bench, rounds),
        _segue(bench, 10 * rounds),
        _peer(bench, FLOOR, 10 * rounds),
    )
    shorter = f"{rounds} rounds"
    return [
        Row(
            f"Stored for {10 * rounds:,} rounds",
            "MB",
            tenfold.stored,
            {shorter: short.stored},
            Target(10.5, (shorter,)),
        ),
        Row(
            f"Overhead per step, median of {10 * rounds:,}",
            "ms",
            median(tenfold.steps),
            {FLOOR: median(floor.steps)},
        ),
    ]


def _growth(session: Session) -> float:
    return median(session.steps[-_ENDS:]) / median(session.steps[:_ENDS])


def median_step(bench: Bench, job: Job) -> float:
    return median(_measured(bench, job, 0).steps)
