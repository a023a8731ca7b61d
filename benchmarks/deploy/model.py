"""The model server. It takes any key, and records which conversation came under it."""

import re
import time
from typing import Any

from benchmarks.deploy.evidence import Asked, dollars_paid
from tests.fake_model import FakeModel, say, use

AGAIN = "Ask again in dollars."
_SECONDS = 0.15
_COMPLAINT = re.compile(r"Order (\d+) came broken")


class Model(FakeModel):  # type: ignore[misc]
    """Looks the order up, refunds it in the unit that it is shown, and says how that went."""

    def __init__(self, asked: list[Asked]) -> None:
        super().__init__(self._reply, key=None, keep=False)
        self._asked = asked
        self._due: list[float] = []

    def replying(self) -> int:
        now = time.monotonic()
        return sum(due > now for due in self._due[-100:])

    def _reply(self, request: Any) -> Any:
        orders: list[int] = []
        results: list[Any] = []
        for message in request.messages:
            results += message.results
            if found := _COMPLAINT.findall(message.text):
                orders, results = [*orders, *map(int, found)], []
        order, last = orders[-1], results[-1] if results else None
        in_cents = "in cents" in request.definitions["refund"]["description"]
        action, amount = "", None
        if last is None or (last.name == "find_order" and last.error):
            action, reply = "find_order", use("find_order", order=order)
        elif last.name == "find_order" or AGAIN in last.text or last.text.startswith("Not run."):
            action, amount = "refund", dollars_paid(order) * (100 if in_cents else 1)
            reply = say("One moment.") + use("refund", order=order, amount=amount)
        else:
            reply = say(f"Order {order}: {_outcome(last)}")
        lookups = tuple(each.id for each in results if each.name == "find_order")
        key = request.headers.get("x-api-key") or request.headers["authorization"].removeprefix("Bearer ")
        version = "1" if in_cents else "2"
        self._asked.append(Asked(key, tuple(orders), version, lookups, action, amount))
        self._due.append(time.monotonic() + _SECONDS)
        return reply.after(_SECONDS)


def _outcome(result: Any) -> str:
    if not result.error:
        return "refunded"
    if "denied this call" in result.text:
        return "declined"
    return "unknown" if "Outcome unknown" in result.text else str(result.text)
