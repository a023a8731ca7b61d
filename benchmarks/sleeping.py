"""An idle engine with many sessions asleep, beside one with none, and how late its timers fire."""

import random
import time
from contextlib import closing, suppress
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.contenders import Bench, Segue, memory
from benchmarks.model import Failed
from benchmarks.rows import Row, Target
from eventstore.codec import pack, unpack
from eventstore.opening import open_writer
from eventstore.records import Commit
from orchestrator.model.listing import Info
from orchestrator.queries.archive import Archive
from orchestrator.system.home import database
from tests.fake_model import FakeModel, use
from tests.harness import agent_file, model_entry

_WEEK = 7 * 86_400
_IDLE_SECONDS, _SETTLE_SECONDS, _TIMERS, _SECONDS_A_TIMER = 60, 15, 300, 0.3


def _copy(home: Path, session: str, times: dict[str, float]) -> None:
    """Copies a sleeping session through the store's own writer, each with its own time to wake."""
    with closing(open_writer(database(home))) as writer, writer.transaction():
        events, listed = writer.events(session), writer.listing_row(session)
        assert listed
        row, waiting = Info.of(listed).row(), events[-1]
        for stream, at in times.items():
            own = [*events[:-1], waiting._replace(body=pack(unpack(waiting.body) | {"until": at}))]
            epoch = writer.activate(stream).epoch
            writer.commit(Commit(stream, epoch, 0, events=own, listing_row=row, release=True, alarm=at))


def _cpu(segue: Segue) -> float:
    total = 0.0
    for process in segue.processes():
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def _at_rest(segue: Segue, seconds: float) -> tuple[float, float]:
    """Returns the share of a core and the memory that all of the engine's processes take."""
    segue.warm()
    time.sleep(_SETTLE_SECONDS)
    before, began = _cpu(segue), time.monotonic()
    time.sleep(seconds)
    return 100 * (_cpu(segue) - before) / (time.monotonic() - began), memory(segue.processes())


def sleeping(bench: Bench) -> list[Row]:
    count, seconds, chance = bench.sized(100_000), bench.sized(_IDLE_SECONDS), random.Random(0)
    wait = use("wait_for", seconds=_WEEK)
    with FakeModel(lambda it: "Awake." if it.results else wait) as model, bench.segue() as segue:
        cpu_without, memory_without = _at_rest(segue, seconds)
        models = {"models": {"main": model_entry(model, token_key="BENCHMARK_KEY")}}
        file = agent_file(bench.directory, model, toolsets=[{"type": "wait"}], top=models)
        session, archive = segue.json("run", str(file), "Sleep.", "--detach")["session"], Archive(segue.home)
        while archive.info(session).status == "running":
            time.sleep(0.1)
        segue("down")
        _copy(
            segue.home,
            session,
            {f"{n:012x}": time.time() + _WEEK * (1 + chance.random()) for n in range(count)},
        )
        cpu, held = _at_rest(segue, seconds)
        segue("down")
        timers = bench.sized(_TIMERS)
        first, span = time.time() + 20, timers * _SECONDS_A_TIMER
        times = {f"f{n:011x}": first + chance.uniform(0, span) for n in range(timers)}
        _copy(segue.home, session, times)
        segue.warm()
        time.sleep(max(times.values()) + 5 - time.time())
        woken = {name: archive.reader.last_of(name, "wait_ended") for name in times}
        if any(archive.info(name).outcome != "done" for name in times):
            raise Failed("A session did not wake and finish.")
    late = [1000 * (event.at - times[name]) for name, event in woken.items() if event]
    none, usual = "with none", {"median": median(late), "longest": max(late)}
    return [
        Row(
            f"An idle engine's CPU, with {count:,} sessions asleep", "%", cpu, {none: cpu_without}, Target(1)
        ),
        Row("Its memory", "MB", held, {none: memory_without}, Target(1.2, (none,))),
        Row(
            "A timer's delay, 99th percentile",
            "ms",
            quantiles(late, n=100, method="inclusive")[98],
            usual,
            Target(1000),
        ),
    ]
