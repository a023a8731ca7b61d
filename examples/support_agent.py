"""A support agent whose refunds wait for a person, for as long as that takes.

    python examples/support_agent.py ticket-7 "Order 7 came broken"    # ends, waiting for approval
    segue approve SESSION --detach                                     # now or next week
    python examples/support_agent.py ticket-7 "Order 7 came broken"    # carries on, and refunds once

It takes the first provider with a key. SEGUE_MODEL names a model instead, as PROVIDER/NAME.
"""

import os
import sqlite3
import sys
from contextlib import closing

from pydantic import BaseModel

import segue


@segue.tool(repeatable=True)
def find_order(number: int) -> str:
    """Look up an order."""
    return {7: "One teapot, 2400 cents, delivered"}.get(number, "There is no such order.")


@segue.tool(approval=True, repeatable=True)
def refund(number: int, cents: int, call: segue.ToolCall) -> str:
    """Refund an order."""
    # The key is the same if a crash makes this call run again, so the money goes out once.
    with closing(sqlite3.connect("refunds.db")) as ledger, ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, number, cents)")
        ledger.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (call.key, number, cents))
    return f"Refunded {cents} cents."


class Verdict(BaseModel):
    refunded: bool
    note: str


def support(model: str | segue.Model) -> segue.Agent:
    instruction = "Settle the complaint. Look the order up first, and refund what came broken."
    return segue.Agent(
        "support", model=model, instruction=instruction, tools=[find_order, refund], output=Verdict
    )


def main(model: str | segue.Model, ticket: str, complaint: str) -> None:
    with segue.Client() as client:
        result = client.run(support(model), complaint, id=ticket)
        for request in client.approvals(result.session):
            print(f"{request.tool}({request.arguments}) waits: segue approve {request.id} --detach")
        print(result.output or result.reason)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(os.environ.get("SEGUE_MODEL", "auto"), *sys.argv[1:])
