"""Adds up costs, any of which may be unknown."""

from collections.abc import Iterable


def total(amounts: Iterable[float | None]) -> float | None:
    """Returns None if any part is unpriced, because a partial sum would be read as the total."""
    amounts = list(amounts)
    return None if None in amounts else sum(filter(None, amounts), 0.0)
