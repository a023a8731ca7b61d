"""Works out when a schedule fires: by a cron expression in a time zone, at an interval, or once."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from orchestrator.model.record import Record

MAX_COUNTED = 1000
_LOOK_BACK = (3600, 86_400, 32 * 86_400, 367 * 86_400, math.inf)


class Timing(Record):
    """With neither `cron` nor `start`, it has no times."""

    cron: str = ""
    zone: str = "UTC"
    start: float | None = None
    every: float | None = None
    """Seconds. Without it, `start` is the only time."""
    end: float | None = None

    def after(self, moment: float) -> Iterator[float]:
        """Yields the times that are later than `moment`, in order."""
        for at in self._cron_times(moment) if self.cron else self._even_times(moment):
            if self.end is not None and at > self.end:
                return
            if at > moment:  # In an hour that repeats, the first pass may be behind it.
                yield (moment := at)

    def next_after(self, moment: float) -> float | None:
        return next(self.after(moment), None)

    def latest(self, first: float, now: float) -> float:
        """Returns the last time up to `now`, given a time `first` that has come. A long gap is not walked."""
        for seconds in _LOOK_BACK:
            if found := list(takewhile(lambda at: at <= now, self.after(max(first, now - seconds)))):
                return found[-1]
        return first

    def count(self, first: float, before: float) -> int:
        """Counts the times from `first` on that are earlier than `before`, up to `MAX_COUNTED`."""
        return 1 + sum(
            1 for _ in islice(takewhile(lambda at: at < before, self.after(first)), MAX_COUNTED - 1)
        )

    def _even_times(self, moment: float) -> Iterator[float]:
        if self.start is not None:
            yield self.start
        if self.start is not None and self.every:
            number = max(0, int((moment - self.start) // self.every))
            while True:
                yield self.start + number * self.every
                number += 1

    def _cron_times(self, moment: float) -> Iterator[float]:
        minute, hour, *days = self.cron.split()
        if hour not in ("*", "*/1"):
            # cronsim fires a time that daylight saving skips or repeats once only if neither has a star.
            minute, hour = minute.replace("*", "0-59"), hour.replace("*", "0-23")
        start = datetime.fromtimestamp(moment, ZoneInfo(self.zone))
        return (it.timestamp() for it in CronSim(" ".join([minute, hour, *days]), start))
