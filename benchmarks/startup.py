"""How long a user waits for a command: with nothing running, with a warm engine, and with a large store."""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.contenders import FLOOR, PEERS, Bench, Ran, Segue, disk
from benchmarks.meters import memory
from benchmarks.model import Failed
from benchmarks.rows import Row, Target
from eventstore.opening import open_writer
from eventstore.records import Commit
from orchestrator.model.listing import Info
from orchestrator.system.home import database

_TYPER = "import typer; typer.run(lambda: print('Hello'))"
_COLD_RUNS, _WARM_RUNS, _LISTINGS = 3, 7, 15


def _first_request(segue: Segue) -> float:
    bench = segue.bench
    job = bench.model.job(0)
    ran = segue("run", bench.agent_file(), job.prompt)
    return bench.model.exchanges(job)[0].arrived - ran.began


def _peers_first_request(bench: Bench, name: str) -> float:
    job = bench.model.job(0)
    ran, _ = bench.peer(name, [job])
    return bench.model.exchanges(job)[0].arrived - ran.began


def _cold(bench: Bench) -> float:
    with bench.segue() as segue:
        return _first_request(segue)


def _in_turn(*commands: Callable[[], Ran]) -> list[float]:
    """Median milliseconds. The commands take turns, so that a busy moment slows all alike."""
    rounds = [[command().seconds for command in commands] for _ in range(_LISTINGS)]
    return [1000 * median(times) for times in zip(*rounds, strict=True)]


def start(bench: Bench) -> list[Row]:
    runs = range(bench.sized(_COLD_RUNS, 1))
    cold = median(_cold(bench) for _ in runs)
    theirs = {
        name: median(_peers_first_request(bench, name) for _ in runs) for name in bench.rivals(*PEERS, FLOOR)
    }
    with bench.segue() as segue:
        warm = []
        for _ in range(_WARM_RUNS):
            segue.warm()
            warm.append(_first_request(segue))
        listing, typer = _in_turn(lambda: segue("ls"), lambda: bench.run([sys.executable, "-c", _TYPER]))
    bare = "a bare typer program"
    return [
        Row(
            "Cold start to the first request",
            "s",
            cold,
            theirs,
            Target(1, PEERS),
            "Cold start to the first request",
        ),
        Row("Warm start to the first request", "s", median(warm), target=Target(0.6)),
        Row("`segue ls`", "ms", listing, {bare: typer}, Target(3, (bare,))),
    ]


def _multiply(home: Path, session: str, count: int) -> None:
    """Copies a session through the store's own writer, since running so many would take minutes."""
    writer = open_writer(database(home))
    events, listed = writer.events(session), writer.listing_row(session)
    assert listed
    listing_row = Info.of(listed).row()
    with writer.transaction():
        for number in range(count - 1):
            stream = f"{number:012x}"
            epoch = writer.activate(stream).epoch
            writer.commit(Commit(stream, epoch, 0, events=events, listing_row=listing_row, release=True))
    writer.close()


def _resting(segue: Segue) -> float:
    segue.warm()
    return memory(segue.processes())


def idle(bench: Bench) -> list[Row]:
    count = bench.sized(100_000)
    with bench.segue() as empty, bench.segue() as full:
        without = _resting(empty)
        empty("down")
        session = full.json("run", bench.agent_file(), bench.model.job(0).prompt)["session"]
        full("down")
        _multiply(full.home, session, count)
        stored = disk(full.home)
        if not full.json("ls"):
            raise Failed("The copied sessions are not listed.")
        listing, listing_empty = _in_turn(lambda: full("ls"), lambda: empty("ls"))
        cold = _first_request(full)
        full("down")
        held = _resting(full)
    none = "with none"
    return [
        Row(
            f"`segue ls` with {count:,} idle sessions",
            "ms",
            listing,
            {none: listing_empty},
            Target(2, (none,)),
        ),
        Row("The engine's memory with them", "MB", held, {none: without}, Target(1.05, (none,))),
        Row("Cold start with them", "s", cold),
        Row("Stored for them", "MB", stored),
    ]
