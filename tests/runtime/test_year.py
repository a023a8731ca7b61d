"""A seeded year of schedules, waits, signals and messages for later, on two engines that keep failing.

The clock moves in steps that know nothing of the alarms, and what is due is worked out here from the
calendar. A schedule's every commit, and every ring of the alarms, fails once before it lands and once after.
A session's commits do so by chance, since it could otherwise never finish a request.
"""

import os
import random
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from eventstore.errors import Stale
from eventstore.opening import open_writer
from orchestrator.engine import sharing, streams
from orchestrator.engine.hub import Hub
from orchestrator.engine.outcomes import StoreLost
from orchestrator.model.listing import is_session
from orchestrator.model.team import Budget
from orchestrator.runtime import schedules
from orchestrator.schedule import events as s
from orchestrator.schedule.state import decode
from orchestrator.schedule.timing import Timing
from orchestrator.session import commands as c
from orchestrator.session import events as e
from orchestrator.session.fold import decode as decode_event
from tests import servers
from tests.fake_model import use
from tests.runtime.world import World, user

HOUR, DAY = 3600, 86_400
FIRST_DAY, DAYS = date(2031, 1, 1), 366
START = datetime(2031, 1, 1, tzinfo=UTC).timestamp()
SEEDS = (
    range(int(os.environ["SEGUE_SEEDS"]))
    if "SEGUE_SEEDS" in os.environ
    else [pytest.param(0, marks=pytest.mark.long), pytest.param(1, marks=pytest.mark.slow)]
)


def by_calendar(zone, hour, weekday=None):
    """Half past that hour each day: its first pass if it repeats, and the gap's end if it is skipped."""
    for day in (FIRST_DAY + timedelta(n) for n in range(DAYS + 30)):
        wanted = datetime(day.year, day.month, day.day, hour, 30, tzinfo=ZoneInfo(zone))
        exists = datetime.fromtimestamp(wanted.timestamp(), ZoneInfo(zone)).hour == hour
        if weekday in (None, day.weekday()):
            yield wanted.timestamp() - (0 if exists else 1800)


TIMES = {
    "schedule-berlin": (Timing(cron="30 2 * * *", zone="Europe/Berlin"), [*by_calendar("Europe/Berlin", 2)]),
    "schedule-york": (
        Timing(cron="30 1 * * sun", zone="America/New_York"),
        [*by_calendar("America/New_York", 1, 6)],
    ),
    "schedule-even": (
        Timing(start=START + DAY, every=9 * DAY),
        [START + DAY + 9 * DAY * n for n in range(50)],
    ),
}


class Year:
    def __init__(self, world, seed, monkeypatch):
        self.world, self.random, self.faults = world, random.Random(seed), Counter()
        self.later, self.signals, self.awake = {}, [], []
        self._lands = Counter()
        commit, ring = Hub.commit, Hub.ring

        async def failing_commit(hub, made, tickets=()):
            side = self.side(made.stream)
            if side != "before":
                done = await commit(hub, made, tickets)
            if side:
                self.faults.update([side, *(f"{side} {it.type}" for it in made.events)])
                raise Stale("The process died.")
            return done

        async def failing_ring(hub, names, now):
            if self.side("alarms") == "after":
                await ring(hub, names, now)
            raise StoreLost

        monkeypatch.setattr(Hub, "commit", failing_commit)
        monkeypatch.setattr(Hub, "ring", failing_ring)

    def side(self, stream):
        if is_session(stream):
            return self.random.choices(["before", "after", None], [1, 1, 6])[0]
        self._lands[stream] ^= 1
        return "before" if self._lands[stream] else "after"

    def reply(self, request):
        if "You sleep" in request.system:
            return use("wait_for", signal="news", seconds=self.random.randrange(2 * DAY, 9 * DAY))
        return "Done."

    def run_engines(self):
        world = self.world

        async def ring(engine):
            try:
                await engine.alarms.ring()
            except StoreLost:
                self.faults["ring"] += 1

        now = time.time()
        while world.writer.alarms(now):
            for engine in self.random.sample(world.engines, self.random.choice([1, 2, 2])):
                world.do(ring(engine))
        world.settle()
        self.awake.append(now)

    def disturb(self):
        world, chance = self.world, self.random.random()
        if chance < 0.012:
            self.faults["downtime"] += 1
            world.ahead += self.random.uniform(1, 6) * DAY
            streams._known.clear()
            for engine in world.engines:
                engine.runners.clear()
        elif chance < 0.03:
            self.faults["clock set back"] += 1
            world.ahead -= self.random.uniform(HOUR, 2 * DAY)
        elif chance < 0.08:
            self.faults["lapse"] += 1
            engine = self.random.choice(world.engines)
            with world.writer.transaction():
                world.writer.resign(engine.name)
            self.run_engines()
            with world.writer.transaction():
                world.writer.renew(engine.name, sharing.LEASE_SECONDS)
        elif chance < 0.12:
            text, at = f"Later {len(self.later)}.", time.time() + self.random.uniform(HOUR, 20 * DAY)
            self.later[text] = at, len(self.awake)
            world.post(self.reader, c.Send(message=user(text), at=at), text)
        elif chance < 0.16:
            repeats = self.signals and self.random.random() < 0.3
            self.signals += [] if repeats else [f"news-{len(self.signals)}"]
            name = self.random.choice(self.signals) if repeats else self.signals[-1]
            world.post(self.sleeper, c.Signal(received=e.SignalReceived(name="news", payload=name)), name)

    def timed(self, session, kind):
        found = ((it.at, decode_event(it)) for it in self.world.writer.events(session))
        return [(at, event) for at, event in found if isinstance(event, kind)]

    def require_prompt(self, done, due, since):
        """It was done the first time that the engines ran once it was due, of those from `since` on."""
        assert done == next(at for at in self.awake[since:] if at >= due)


@pytest.fixture(params=SEEDS)
def year(request, tmp_path, monkeypatch, record_property):
    monkeypatch.setattr(sharing, "LEASE_SECONDS", 3600)  # It is the story that ends a lease.
    monkeypatch.setattr(sharing, "GRACE_SECONDS", 0)
    monkeypatch.setattr(schedules, "SNAPSHOT_EVERY", 40)
    with closing(World(tmp_path, monkeypatch, name="first")) as world:
        world.add_engine("second", open_writer(world.location) if servers.everywhere else world.writer)
        world.ahead = START
        monkeypatch.setattr(time, "time", lambda: world.ahead)  # It stands still while the engines run.
        yield (made := Year(world, request.param, monkeypatch))
        record_property("faults", {name: n for name, n in made.faults.items() if " " not in name})
        world.check()


def test_no_wake_up_is_lost_or_doubled_in_a_year(year):
    world = year.world
    world.serve(year.reply)
    year.sleeper = world.begin(instruction="You sleep.", toolsets=[{"type": "wait"}])
    year.reader, joined = world.begin(), world.begin()
    setup = e.Setup(title="Nightly", cwd=str(world.cwd), team=world.team(), agent="root")
    for name, (timing, _) in TIMES.items():
        target = {"session": joined} if name == "schedule-york" else {"setup": setup}
        definition = s.Definition(timing=timing, cap=Budget(max_cost=5), message=user(name), **target)
        with world.writer.transaction():
            world.writer.enqueue([s.COMMANDS.envelope(name, name, s.Add(definition=definition))])
    year.run_engines()
    while time.time() < START + DAYS * DAY:
        world.ahead += year.random.uniform(HOUR, 15 * HOUR)
        year.disturb()
        year.run_engines()
    end = max(year.awake)

    for name, (_, times) in TIMES.items():
        stored = world.writer.events(name)
        fired = [(it.at, event) for it in stored if isinstance(event := decode(it), s.Fired)]
        # Each time that the engines ran, the latest time that had come since fires.
        expected, last = [], 0
        for now in year.awake:
            if (latest := max((at for at in times if at <= now), default=0)) > last:
                expected.append(last := latest)
        assert [it.at for _, it in fired] == expected
        missed = [event for event in map(decode, stored) if isinstance(event, s.Missed)]
        assert len(fired) + sum(it.count for it in missed) == sum(at <= end for at in times)
        endings = [event for event in map(decode, stored) if isinstance(event, s.FiringEnded)]
        assert [(it.number, it.outcome) for it in endings] == [(n + 1, "done") for n in range(len(fired))]
        targets = dict.fromkeys(it.target for _, it in fired)
        prompts = [it for each in targets for it in world.events(each, e.MessageAdded) if it.firing]
        assert [it.firing for it in prompts] == [it.firing for _, it in fired]
    assert len([*filter(is_session, world.writer.streams())]) == 3 + sum(
        it.type == "firing_started"
        for name in ("schedule-berlin", "schedule-even")
        for it in world.writer.events(name)
    )

    delivered = [(it.message.text, at) for at, it in year.timed(year.reader, e.MessageAdded)][1:]
    assert sorted(text for text, _ in delivered) == sorted(
        text for text, (at, sent) in year.later.items() if at <= max(year.awake[sent:])
    )
    for text, at in delivered:
        year.require_prompt(at, *year.later[text])

    waits, ends = year.timed(year.sleeper, e.WaitStarted), year.timed(year.sleeper, e.WaitEnded)
    assert len(waits) == len(ends) + 1 and waits[-1][1].until > year.awake[-1]
    for (began, wait), (at, ended) in zip(waits, ends, strict=False):
        if ended.by == "time":
            year.require_prompt(at, wait.until, year.awake.index(began))
    told = [it.result.text for it in world.events(year.sleeper, e.ToolFinished) if "<data-" in it.result.text]
    assert [text.split("\n")[-2] for text in told] == year.signals

    kinds = (
        "firing_started",
        "firing_ended",
        "firings_missed",
        "schedule_snapshot",
        "wait_started",
        "wait_ended",
    )
    wanted = [f"{side} {kind}" for side in ("before", "after") for kind in (*kinds, "signal_received")]
    assert [
        it for it in (*wanted, "ring", "downtime", "clock set back", "lapse") if not year.faults[it]
    ] == []
