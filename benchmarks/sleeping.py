"""An idle engine with many sessions asleep, beside one with a single one, and how late its timers fire."""

import random
import time
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

from benchmarks.contenders import Bench, Segue
from benchmarks.meters import memory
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
_IDLE_SECONDS, _SETTLE_SECONDS, _TIMERS, _SECONDS_A_TIMER = 60, 5, 300, 0.3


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


def _at_rest(segue: Segue, seconds: float) -> tuple[float, float]:
    """Returns the share of a core and the memory that all of the engine's processes take."""
    time.sleep(_SETTLE_SECONDS)
    before, began = segue.cpu(), time.monotonic()
    time.sleep(seconds)
    return 100 * (segue.cpu() - before) / (time.monotonic() - began), memory(segue.processes())


def _idle(segue: Segue, seconds: float) -> tuple[float, float]:
    """As `_at_rest`, once `idle_minutes` have passed. They are cut short, which saves half an hour."""
    segue("down")
    (settings := segue.home / "settings.toml").write_text("idle_minutes = 0.05")
    segue("up")
    while segue.status()["store_pid"]:
        time.sleep(2)
    found = _at_rest(segue, seconds)
    segue("down")
    settings.unlink()
    return found


def sleeping(bench: Bench) -> list[Row]:
    count, seconds, chance = bench.sized(100_000), bench.sized(_IDLE_SECONDS), random.Random(0)
    wait = use("wait_for", seconds=_WEEK)
    with FakeModel(lambda it: "Awake." if it.results else wait) as model, bench.segue() as segue:
        models = {"models": {"main": model_entry(model, token_key="BENCHMARK_KEY")}}
        file = agent_file(bench.directory, model, toolsets=[{"type": "wait"}], top=models)
        session, archive = segue.json("run", str(file), "Sleep.", "--detach")["session"], Archive(segue.home)
        while archive.info(session).status == "running":
            time.sleep(0.1)
        cpu_without, memory_without = _idle(segue, seconds)
        _copy(
            segue.home,
            session,
            {f"{n:012x}": time.time() + _WEEK * (1 + chance.random()) for n in range(count)},
        )
        cpu, held = _idle(segue, seconds)
        segue.warm()
        cpu_at_first, held_at_first = _at_rest(segue, seconds)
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
    none, usual = "with one", {"median": median(late), "longest": max(late)}
    return [
        Row(
            f"An idle engine's CPU, with {count:,} sessions asleep", "%", cpu, {none: cpu_without}, Target(1)
        ),
        Row("Its memory", "MB", held, {none: memory_without}, Target(1.2, (none,))),
        Row("Its CPU in the first 30 idle minutes", "%", cpu_at_first),
        Row("Its memory then", "MB", held_at_first),
        Row(
            "A timer's delay, 99th percentile",
            "ms",
            quantiles(late, n=100, method="inclusive")[98],
            usual,
            Target(1000),
        ),
    ]
