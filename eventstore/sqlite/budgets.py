"""Shared budgets, in the table `pots`. Spending is held before it happens and charged after."""

from collections.abc import Mapping

from eventstore.budgets import refusals
from eventstore.records import Amount, Balance, Charge, Refusal
from eventstore.sqlite.database import Database

_CREATE = "INSERT INTO pots (id, max_cost, max_tokens, max_seconds) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO"


def balance(db: Database, name: str) -> Balance | None:
    found = db.rows(
        "SELECT max_cost, max_tokens, max_seconds, cost, tokens, seconds FROM pots WHERE id = ?", name
    )
    return next((Balance(Amount(*row[:3]), Amount(*row[3:])) for row in found), None)


def reserve(
    db: Database, stream: str, number: int, budgets: Mapping[str, Amount], need: Amount
) -> Refusal | None:
    db.run("DELETE FROM holds WHERE stream = ? AND number = ?", stream, number)
    refused: list[Refusal] = []
    for name, caps in budgets.items():
        db.run(f"{_CREATE} NOTHING", name, *caps)
        [held] = db.rows("SELECT total(cost), total(tokens) FROM holds WHERE pot = ?", name)
        standing = balance(db, name)
        assert standing
        refused += refusals(name, standing, Amount(*held), need)
    if refused:
        return min(refused, key=lambda refusal: refusal.kind == "wait")
    for name in budgets:
        db.run("INSERT INTO holds VALUES (?, ?, ?, ?, ?)", stream, number, name, need.cost or 0, need.tokens)
    return None


def charge(db: Database, stream: str, entry: Charge) -> None:
    """Replaces a hold by what was spent. Where that is unknown, the whole hold counts as spent."""
    release = "DELETE FROM holds WHERE stream = ? AND number = ? AND pot = ? RETURNING cost, tokens"
    spend = """UPDATE pots SET cost = cost + coalesce(?2, ?5), tokens = tokens + coalesce(?3, ?6),
        seconds = seconds + coalesce(?4, 0) WHERE id = ?1"""
    for name in entry.budgets:
        [held] = db.rows(release, stream, entry.hold, name) or [(0, 0)]
        db.run(spend, name, *entry.amount, *held)


def forfeit(db: Database, stream: str) -> None:
    for number, name in db.rows("SELECT number, pot FROM holds WHERE stream = ?", stream):
        charge(db, stream, Charge([name], Amount(), number))


def set_caps(db: Database, name: str, caps: Amount) -> None:
    """Changes the caps that are given, and leaves the others."""
    change = """UPDATE SET max_cost = coalesce(?2, max_cost), max_tokens = coalesce(?3, max_tokens),
        max_seconds = coalesce(?4, max_seconds)"""
    db.run(f"{_CREATE} {change}", name, *caps)
