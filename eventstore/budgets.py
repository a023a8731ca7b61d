"""These functions enforce shared budgets: they reserve spending before a call, and charge it afterwards.

Budgets are in the table `pots`, and reservations in `holds`.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

from eventstore.dialect import Database, WritableDatabase
from eventstore.records import Amount, Balance, BudgetRefusal, Charge

_ROUNDING = 1e-12
_CREATE = """INSERT INTO pots (id, max_cost, max_tokens, max_seconds) VALUES (?1, ?2, ?3, ?4)
    ON CONFLICT (id) DO"""
_BALANCE = "max_cost, max_tokens, max_seconds, cost, tokens, seconds"


def balance(db: Database, name: str) -> Balance | None:
    found = db.rows(f"SELECT {_BALANCE} FROM pots WHERE id = ?1", name)
    return next((Balance(Amount(*row[:3]), Amount(*row[3:])) for row in found), None)


def reserve(
    db: WritableDatabase, stream: str, number: int, budgets: Mapping[str, Amount], need: Amount
) -> BudgetRefusal | None:
    for name, caps in sorted(budgets.items()):
        db.send(f"{_CREATE} NOTHING", name, *caps)
    db.lock("pots", budgets)
    db.send("DELETE FROM holds WHERE stream = ?1 AND number = ?2", stream, number)
    standing = f"""SELECT {_BALANCE}, (SELECT coalesce(sum(cost), 0) FROM holds WHERE pot = ?1),
        (SELECT CAST(coalesce(sum(tokens), 0) AS BIGINT) FROM holds WHERE pot = ?1) FROM pots WHERE id = ?1"""
    refused: list[BudgetRefusal] = []
    for name in budgets:
        [row] = db.rows(standing, name)
        refused += refusals(name, Balance(Amount(*row[:3]), Amount(*row[3:6])), Amount(*row[6:]), need)
    if refused:
        return min(refused, key=lambda refusal: refusal.kind == "wait")
    for name in budgets:
        hold = stream, number, name, need.cost or 0, need.tokens
        db.send("INSERT INTO holds VALUES (?1, ?2, ?3, ?4, ?5)", *hold)
    return None


def refusals(name: str, balance: Balance, held: Amount, need: Amount) -> Iterator[BudgetRefusal]:
    limit: Literal["cost", "tokens"]
    for limit in ("cost", "tokens"):
        cap, spent, reserved, wanted = (getattr(amount, limit) for amount in (*balance, held, need))
        if cap is None:
            continue
        if wanted is None:
            yield BudgetRefusal("unpriced", name, limit, cap, spent)
        elif spent + wanted > cap + _ROUNDING:
            yield BudgetRefusal("full", name, limit, cap, spent)
        elif spent + reserved + wanted > cap + _ROUNDING:
            yield BudgetRefusal("wait", name, limit, cap, spent)
    # A call's duration is unknown in advance, so a time limit refuses only after it has been reached.
    if balance.cap.seconds is not None and (used := balance.spent.seconds or 0) >= balance.cap.seconds:
        yield BudgetRefusal("full", name, "seconds", balance.cap.seconds, used)


def charge(db: WritableDatabase, stream: str, entry: Charge) -> None:
    """Replaces a reservation with the amount spent. If that is unknown, the whole reservation is charged."""
    hold = "FROM holds WHERE stream = ?1 AND number = ?2 AND pot = ?3"
    spend = f"""UPDATE pots SET cost = cost + coalesce(?4, (SELECT cost {hold}), 0),
        tokens = tokens + coalesce(?5, (SELECT tokens {hold}), 0), seconds = seconds + ?6 WHERE id = ?3"""
    cost, tokens, seconds = entry.amount
    for name in entry.budgets:
        db.send(spend, stream, entry.hold, name, cost, tokens, seconds or 0)
        db.send(f"DELETE {hold}", stream, entry.hold, name)


def forfeit(db: WritableDatabase, stream: str) -> None:
    db.lock("streams", [stream])
    for number, name in db.rows("SELECT number, pot FROM holds WHERE stream = ?1 ORDER BY pot", stream):
        charge(db, stream, Charge([name], Amount(), number))


def set_caps(db: WritableDatabase, name: str, caps: Amount) -> None:
    """Changes the caps that are given, and leaves the others."""
    change = """UPDATE SET max_cost = coalesce(?2, pots.max_cost), max_tokens = coalesce(?3, pots.max_tokens),
        max_seconds = coalesce(?4, pots.max_seconds)"""
    db.send(f"{_CREATE} {change}", name, *caps)
