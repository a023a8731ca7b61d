"""Shared pots with caps. Spending is reserved before it happens and charged after."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from eventstore.reader import Reader
from eventstore.records import Amount, Charge

_ROUNDING = 1e-12


class Refusal(NamedTuple):
    kind: Literal["wait", "full", "unpriced"]
    """`wait`: it would fit but for other reservations, which may cost less than they hold."""
    pot: str
    limit: Literal["cost", "tokens", "seconds"]
    cap: float
    spent: float
    retry_in: float = 0
    """With `wait`, the seconds until this stream's turn to ask again."""


def reserve(
    store: Reader, stream: str, number: int, pots: Mapping[str, Amount], need: Amount
) -> Refusal | None:
    """Holds `need` in every pot or in none. A pot that does not exist yet gets the caps given."""
    execute = store.connection.execute
    execute("DELETE FROM holds WHERE stream = ? AND number = ?", (stream, number))
    refusals = []
    for name, caps in pots.items():
        execute(
            "INSERT OR IGNORE INTO pots (id, max_cost, max_tokens, max_seconds) VALUES (?, ?, ?, ?)",
            (name, *caps),
        )
        refusals += _refusals(store, name, need)
    if refusals:
        return min(refusals, key=lambda refusal: refusal.kind == "wait")
    for name in pots:
        execute(
            "INSERT INTO holds VALUES (?, ?, ?, ?, ?)", (stream, number, name, need.cost or 0, need.tokens)
        )
    return None


def _refusals(store: Reader, name: str, need: Amount) -> list[Refusal]:
    pot = store.pot(name)
    assert pot is not None
    held = store.connection.execute("SELECT total(cost), total(tokens) FROM holds WHERE pot = ?", (name,))
    held_cost, held_tokens = held.fetchone()
    refusals = []
    limits: list[tuple[Literal["cost", "tokens"], float | None, float, float, float | None]] = [
        ("cost", pot.cap.cost, pot.spent.cost or 0, held_cost, need.cost),
        ("tokens", pot.cap.tokens, pot.spent.tokens or 0, held_tokens, need.tokens),
    ]
    for limit, cap, spent, reserved, wanted in limits:
        if cap is None:
            continue
        if wanted is None:
            refusals.append(Refusal("unpriced", name, limit, cap, spent))
        elif spent + wanted > cap + _ROUNDING:
            refusals.append(Refusal("full", name, limit, cap, spent))
        elif spent + reserved + wanted > cap + _ROUNDING:
            refusals.append(Refusal("wait", name, limit, cap, spent))
    # How long a call will take cannot be known, so time stops the call after the one that used it up.
    if pot.cap.seconds is not None and (pot.spent.seconds or 0) >= pot.cap.seconds:
        refusals.append(Refusal("full", name, "seconds", pot.cap.seconds, pot.spent.seconds or 0))
    return refusals


def charge(store: Reader, stream: str, entry: Charge) -> None:
    """Replaces a hold by what was spent. Where that is unknown, the whole hold counts as spent."""
    execute = store.connection.execute
    cost, tokens, seconds = entry.amount
    for name in entry.pots:
        held = execute(
            "DELETE FROM holds WHERE stream = ? AND number = ? AND pot = ? RETURNING cost, tokens",
            (stream, entry.hold, name),
        ).fetchall()
        held_cost, held_tokens = held[0] if held else (0, 0)
        execute(
            "UPDATE pots SET cost = cost + ?, tokens = tokens + ?, seconds = seconds + ? WHERE id = ?",
            (
                held_cost if cost is None else cost,
                held_tokens if tokens is None else tokens,
                seconds or 0,
                name,
            ),
        )


def forfeit(store: Reader, stream: str) -> None:
    """Charges every hold of a stream that will not settle them soon, so that others stop waiting."""
    held = store.connection.execute("SELECT number, pot FROM holds WHERE stream = ?", (stream,)).fetchall()
    for number, name in held:
        charge(store, stream, Charge([name], Amount(), number))


def set_caps(store: Reader, name: str, caps: Amount) -> None:
    """Changes the caps that are given, and leaves the others."""
    store.connection.execute(
        """INSERT INTO pots (id, max_cost, max_tokens, max_seconds) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET max_cost = coalesce(?2, max_cost), max_tokens = coalesce(?3, max_tokens),
            max_seconds = coalesce(?4, max_seconds)""",
        (name, *caps),
    )
