"""Reads and writes points in time as ISO 8601. One without an offset is in this machine's time zone."""

from datetime import datetime, tzinfo

from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line

MAX_DAYS = 366
"""How far ahead a wait may end, or a message be due."""


def written(at: float, zone: tzinfo | None = None) -> str:
    return datetime.fromtimestamp(at, zone).astimezone(zone).isoformat(timespec="seconds")


def moment(given: str | datetime) -> float:
    try:
        return (
            datetime.fromisoformat(given.strip().upper()) if isinstance(given, str) else given
        ).timestamp()
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f"`{one_line(str(given), 60)}` is not a time.",
            "Write it as ISO 8601, such as 2030-01-31T09:00 or 2030-01-31T09:00:00+01:00.",
        ) from None


def require_ahead(at: float, now: float) -> float:
    if not at <= now + MAX_DAYS * 86_400:
        raise BadInput(f"That is more than {MAX_DAYS} days from now.")
    if at <= now:
        raise BadInput(f"That time is in the past. It is now {written(now)}.")
    return at
