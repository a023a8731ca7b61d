"""Reads durations such as `1h30m`: those of Go, and days."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400}
SPAN = re.compile(rf"([0-9]{{1,12}}(?:\.[0-9]+)?) ?({'|'.join(_SECONDS)}) ?")


def duration_seconds(text: str) -> float | None:
    """Returns None if the text is not a duration."""
    if not text or SPAN.sub("", text):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in SPAN.findall(text))


def duration_text(seconds: float) -> str:
    """Writes it in the largest unit that divides it."""
    unit = next((it for it in "dhm" if seconds % _SECONDS[it] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"
