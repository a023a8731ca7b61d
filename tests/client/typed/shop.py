"""A program that `test_types.py` both type-checks and runs."""

from dataclasses import dataclass

from pydantic import BaseModel

import segue


@dataclass
class Shop:
    orders: dict[str, list[int]]


def my_orders(call: segue.ToolCall[Shop]) -> list[int]:
    """List the customer's orders."""
    return call.deps.orders[call.labels["user"]]


@segue.tool(approval=lambda cents: cents > 1000, timeout=30)
async def refund(cents: int) -> str:
    """Refund an amount, in cents."""
    return "Refunded"


class Verdict(BaseModel):
    refunded: bool


support = segue.Agent(
    "support", version="2", model="anthropic/claude-sonnet-5-5", tools=[my_orders, refund], output=Verdict
)
shop = Shop({"alice": [7]})


async def main() -> None:
    async with segue.AsyncClient() as client:
        result = await client.run(support, "Order 7 came broken", labels={"user": "alice"}, deps=shop)
        print(result.output)
        await client.send(result.session, "Ask whether it is settled.")
        async for update in client.stream(support, "Where is order 7?", labels={"user": "alice"}, deps=shop):
            if update.type == "text":
                print(update.text, end="")
        print(await client.sessions(labels={"user": "alice"}))
