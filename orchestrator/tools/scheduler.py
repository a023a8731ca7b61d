"""The `scheduler` toolset lets an agent have a prompt sent to its own session later, once or repeatedly."""

import time

from orchestrator.model.durations import duration_seconds
from orchestrator.model.team import Toolset
from orchestrator.model.text import one_line
from orchestrator.model.times import moment, require_ahead
from orchestrator.model.tools import Arguments, Kit, Output, Scheduler, Site
from orchestrator.tools.tool import HARMLESS, ToolError, ToolList, fields, string

SHORTEST_INTERVAL = 60
MAX_DAYS, MAX_FIRINGS = 30, 1000
"""A repeating schedule ends at whichever it reaches first."""
MAX_PROMPT = 10_000
_PRESETS = {"minutely": "1m", "hourly": "1h", "daily": "24h", "weekly": "168h"}
_FORMS = "in:10m, at:2030-01-31T09:00:00Z, every:1h, minutely, hourly, daily or weekly"


def times_of(when: str, now: float) -> tuple[float, float | None]:
    """Returns the first time, and the interval if it repeats."""
    text = when.strip().lower()
    kind, _, value = (f"every:{_PRESETS[text]}" if text in _PRESETS else text).partition(":")
    if kind == "at":
        return require_ahead(moment(value), now), None
    if kind not in ("in", "every") or not (seconds := duration_seconds(value.strip())):
        raise ToolError(f"`{one_line(when, 60)}` is not one of these forms: {_FORMS}.")
    if kind == "every" and not SHORTEST_INTERVAL <= seconds <= MAX_DAYS * 86_400:
        raise ToolError(f"An interval is from one minute to {MAX_DAYS} days.")
    return require_ahead(now + seconds, now), seconds if kind == "every" else None


def kit(toolset: Toolset, site: Site) -> Kit:
    tools = ToolList(writes=False, repeatable=True)

    def scheduler() -> Scheduler:
        assert site.place.scheduler
        return site.place.scheduler

    @tools.add(
        "Have a prompt sent to you later, once or repeatedly. It survives restarts.",
        fields(["name"], prompt=string("What to do then"), when=string(_FORMS), name=string("A short label")),
        mutates=True,
    )
    async def create_schedule(arguments: Arguments) -> Output:
        if not 0 < len(prompt := arguments["prompt"].strip()) <= MAX_PROMPT:
            raise ToolError(f"The prompt has from 1 to {MAX_PROMPT:,} characters.")
        start, every = times_of(arguments["when"], now := time.time())
        end = now + min(MAX_DAYS * 86_400, (MAX_FIRINGS + 0.5) * every) if every else start
        return Output(
            await scheduler().create(prompt, one_line(arguments.get("name", ""), 60), start, every, end)
        )

    @tools.add("List your schedules, with their next times.", fields(), **HARMLESS)
    async def list_schedules(arguments: Arguments) -> Output:
        return Output(await scheduler().describe())

    @tools.add("Cancel one of your schedules.", fields(id=string("Its id")), free=True, mutates=True)
    async def cancel_schedule(arguments: Arguments) -> Output:
        return Output(await scheduler().cancel(arguments["id"].strip()))

    return Kit(tuple(tools))
