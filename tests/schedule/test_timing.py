from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from orchestrator.model.errors import SegueError
from orchestrator.model.times import moment, written
from orchestrator.schedule.timing import MAX_COUNTED, Timing
from orchestrator.tools.scheduler import times_of
from orchestrator.verbs.schedules.timings import stream_of, timing_of

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "03-29T12:00+01:00", ["30T03:00:00+02:00", "31T02:30:00+02:00"]),
        ("*/30 2 * * *", "03-29T12:00+01:00", ["30T03:00:00+02:00", "31T02:00:00+02:00"]),
        ("30 2 * * *", "10-25T12:00+02:00", ["26T02:30:00+02:00", "27T02:30:00+01:00"]),
        ("30 2 * * *", "10-26T02:10+01:00", ["27T02:30:00+01:00"]),
        ("0 */2 * * *", "10-26T01:00+02:00", ["26T02:00:00+02:00", "26T04:00:00+01:00"]),
        ("0 * * * *", "10-26T01:30+02:00", ["26T02:00:00+02:00", "26T02:00:00+01:00"]),
    ],
)
def test_a_time_that_daylight_saving_skips_or_repeats_comes_once(cron, after, expected):
    times = Timing(cron=cron, zone=BERLIN).after(datetime.fromisoformat(f"2031-{after}").timestamp())
    assert [written(at, ZoneInfo(BERLIN))[8:] for at in islice(times, len(expected))] == expected


@pytest.mark.parametrize("timing", [Timing(cron="* * * * *"), Timing(start=60, every=60)])
def test_a_gap_of_a_century_is_not_walked(timing):
    assert timing.latest(60, 3 * 10**9 + 59) == 3 * 10**9
    assert (timing.count(60, 3 * 10**9), timing.count(60, 240)) == (MAX_COUNTED, 3)


def test_a_schedule_as_people_type_it():
    assert timing_of("  0  2\t* * MON ", None, " europe/BERLIN") == Timing(cron="0 2 * * MON", zone=BERLIN)
    assert timing_of("@Daily", None, "utc").cron == "0 0 * * *"
    assert stream_of("Nightly ") == stream_of("nightly")


@pytest.mark.parametrize(
    ("cron", "every", "zone", "said"),
    [
        ("0 2 * *", None, "UTC", "4 fields"),
        ("0 0 2 * * *", None, "UTC", "6 fields"),
        ("", None, "UTC", "0 fields"),
        ("0 25 * * *", None, "UTC", "Bad hour"),
        ("0 0 30 2 *", None, "UTC", "Bad day-of-month"),
        ("0 0 1 * *", 60, "UTC", "not both"),
        (None, 0, "UTC", "from one second"),
        (None, float("nan"), "UTC", "from one second"),
        (None, 60, "New York", "Did you mean America/New_York?"),
        (None, 60, "../../etc/passwd", "not a time zone"),
    ],
)
def test_a_bad_timing_is_explained(cron, every, zone, said):
    with pytest.raises(SegueError, match=said):
        timing_of(cron, every, zone)


def test_the_forms_that_an_agent_may_give():
    now = moment("2031-01-01T00:00Z")
    forms = {"in:10m": (600, None), "at:2031-01-01T01:00:00Z": (3600, None), "Every:1h30m": (5400, 5400)}
    for when, (seconds, every) in (forms | {"weekly": (604_800, 604_800)}).items():
        assert times_of(when, now) == (now + seconds, every)
    for when in ("every:59s", "every:31d", "in:0s", "in:400d", "at:2030-01-01T00:00Z", "0 2 * * *", "in:"):
        with pytest.raises(SegueError):
            times_of(when, now)
