"""The rule that every store applies before it holds part of a budget."""

from collections.abc import Iterator
from typing import Literal

from eventstore.records import Amount, Balance, Refusal

_ROUNDING = 1e-12


def refusals(name: str, balance: Balance, held: Amount, need: Amount) -> Iterator[Refusal]:
    limit: Literal["cost", "tokens"]
    for limit in ("cost", "tokens"):
        cap, spent, reserved, wanted = (getattr(amount, limit) for amount in (*balance, held, need))
        if cap is None:
            continue
        if wanted is None:
            yield Refusal("unpriced", name, limit, cap, spent)
        elif spent + wanted > cap + _ROUNDING:
            yield Refusal("full", name, limit, cap, spent)
        elif spent + reserved + wanted > cap + _ROUNDING:
            yield Refusal("wait", name, limit, cap, spent)
    # How long a call will take cannot be known, so time stops the call after the one that used it up.
    if balance.cap.seconds is not None and (used := balance.spent.seconds or 0) >= balance.cap.seconds:
        yield Refusal("full", name, "seconds", balance.cap.seconds, used)
