"""Shared budgets, in the table `pots`. Spending is held before it happens and charged after."""

from collections.abc import Mapping

from eventstore.budgets import refusals
from eventstore.dialect import Database, Writable
from eventstore.records import Amount, Balance, Charge, Refusal

_CREATE = """INSERT INTO pots (id, max_cost, max_tokens, max_seconds) VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT (id) DO"""
_BALANCE = "max_cost, max_tokens, max_seconds, cost, tokens, seconds"


def balance(db: Database, name: str) -> Balance | None:
    found = db.rows(f"SELECT {_BALANCE} FROM pots WHERE id = ?1", name)
    return next((Balance(Amount(*row[:3]), Amount(*row[3:])) for row in found), None)


def reserve(
    db: Writable, stream: str, number: int, budgets: Mapping[str, Amount], need: Amount
) -> Refusal | None:
    for name, caps in sorted(budgets.items()):
        db.send(f"{_CREATE} NOTHING", name, *caps)
    db.lock("pots", budgets)
    db.send("DELETE FROM holds WHERE stream = ?1 AND number = ?2", stream, number)
    standing = f"""SELECT {_BALANCE}, (SELECT coalesce(sum(cost), 0) FROM holds WHERE pot = ?1),
        (SELECT CAST(coalesce(sum(tokens), 0) AS BIGINT) FROM holds WHERE pot = ?1) FROM pots WHERE id = ?1"""
    refused: list[Refusal] = []
    for name in budgets:
        [row] = db.rows(standing, name)
        refused += refusals(name, Balance(Amount(*row[:3]), Amount(*row[3:6])), Amount(*row[6:]), need)
    if refused:
        return min(refused, key=lambda refusal: refusal.kind == "wait")
    for name in budgets:
        hold = stream, number, name, need.cost or 0, need.tokens
        db.send("INSERT INTO holds VALUES (?1, ?2, ?3, ?4, ?5)", *hold)
    return None


def charge(db: Writable, stream: str, entry: Charge) -> None:
    """Replaces a hold by what was spent. Where that is unknown, the whole hold counts as spent."""
    hold = "FROM holds WHERE stream = ?1 AND number = ?2 AND pot = ?3"
    spend = f"""UPDATE pots SET cost = cost + coalesce(?4, (SELECT cost {hold}), 0),
        tokens = tokens + coalesce(?5, (SELECT tokens {hold}), 0), seconds = seconds + ?6 WHERE id = ?3"""
    cost, tokens, seconds = entry.amount
    for name in entry.budgets:
        db.send(spend, stream, entry.hold, name, cost, tokens, seconds or 0)
        db.send(f"DELETE {hold}", stream, entry.hold, name)


def forfeit(db: Writable, stream: str) -> None:
    db.lock("streams", [stream])
    for number, name in db.rows("SELECT number, pot FROM holds WHERE stream = ?1 ORDER BY pot", stream):
        charge(db, stream, Charge([name], Amount(), number))


def set_caps(db: Writable, name: str, caps: Amount) -> None:
    """Changes the caps that are given, and leaves the others."""
    change = """UPDATE SET max_cost = coalesce(?2, pots.max_cost), max_tokens = coalesce(?3, pots.max_tokens),
        max_seconds = coalesce(?4, pots.max_seconds)"""
    db.send(f"{_CREATE} {change}", name, *caps)
