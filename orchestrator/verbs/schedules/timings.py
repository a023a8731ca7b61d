"""These helpers check a schedule's name, cron expression, interval and time zone."""

import difflib
import re
import time
from datetime import UTC, datetime
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError

from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.firing import PREFIX
from orchestrator.model.text import one_line
from orchestrator.model.times import MAX_DAYS
from orchestrator.schedule.timing import Timing

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_MACROS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_FIELDS = "Give minute, hour, day, month and weekday in quotes, as in '0 2 * * *'."
_LONGEST_CRON = 500


def stream_of(name: str) -> str:
    """Names ignore letter case."""
    if not _NAME.fullmatch(plain := name.strip().lower()):
        raise BadInput(
            f"`{one_line(name, 70)}` cannot name a schedule.", "Use up to 64 of a-z, 0-9 and `_ . -`."
        )
    return PREFIX + plain


def timing_of(cron: str | None, every: float | None, zone: str | None) -> Timing:
    if cron is not None and every is not None:
        raise BadInput("A schedule has a cron expression or an interval, but not both.")
    if every is not None and not 1 <= every <= MAX_DAYS * 86_400:
        raise BadInput(f"An interval is from one second to {MAX_DAYS} days.", Remedy("check_option", "every"))
    start = None if every is None else round(time.time()) + every
    timing = Timing(cron="" if cron is None else _cron(cron), zone=_zone(zone), start=start, every=every)
    if cron and timing.next_after(time.time()) is None:
        raise BadInput(f"`{one_line(cron, 70)}` names a day that never comes.")
    return timing


def _cron(given: str) -> str:
    text = " ".join(given.split())
    text, problem = _MACROS.get(text.lower(), text), ""
    if (count := len(text.split())) != 5 or len(text) > _LONGEST_CRON:
        problem = f"It has {count} field{'s' * (count != 1)}" if count != 5 else "It is too long"
    try:
        problem or CronSim(text, datetime.now(UTC))
    except CronSimError as error:
        problem = str(error)
    if problem:
        raise BadInput(f"`{one_line(given, 70)}` is not a cron expression. {problem}.", _FIELDS)
    return text


def local_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except (LookupError, ValueError):
        raise BadInput("This machine's time zone has no name.", Remedy("give_option", "tz")) from None


def _zone(given: str | None) -> str:
    known = {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
    wanted = (local_zone() if given is None else given).strip().lower().replace(" ", "_")
    if wanted in known:
        return known[wanted]
    close = [it for it in known if it.endswith(f"/{wanted}")] or difflib.get_close_matches(
        wanted[:70], known, 1, 0.8
    )
    remedy = f"Did you mean {known[close[0]]}?" if close else "Give its name, such as Europe/Paris or UTC."
    raise BadInput(f"`{one_line(given or wanted, 70)}` is not a time zone.", remedy)
