"""A shop's support chat, for many users and several workers. docs/shop.md walks through it.

    SHOP_VERSION=1 uvicorn shop:app --app-dir examples

Version 1 refunds in cents and version 2 in dollars. In your product they would be two commits.
"""

import asyncio
import itertools
import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

import segue
from segue import testing

VERSION = os.environ.get("SHOP_VERSION", "2")


@dataclass(frozen=True)
class Account:
    """What a tool may touch: one user's orders. Yours would hold a database connection."""

    user: str

    def cents_paid(self, order: int) -> int:
        return 100 * (17 + order % 50)

    async def ask_bank(self, key: str, action: str, **details: int) -> None:
        """Stands for a request to a payment provider, which takes `key` as its idempotency key."""
        entry = {"user": self.user, "version": VERSION, "key": key, "action": action, "process": os.getpid()}
        with open("ledger.jsonl", "a", buffering=1) as ledger:
            print(json.dumps(entry | details | {"done": False, "at": time.time()}), file=ledger)
            await asyncio.sleep(0.3)
            print(json.dumps(entry | details | {"done": True, "at": time.time()}), file=ledger)


def account_for(call: segue.ToolCall[None]) -> Account:
    """Makes the `deps` of a turn whose own worker has gone."""
    return Account(call.caller["user"])


@segue.tool(repeatable=True)
async def find_order(order: int, call: segue.ToolCall[Account]) -> str:
    """Look up what the customer paid for an order."""
    await call.deps.ask_bank(call.key, "find_order", order=order)
    return f"Order {order} cost ${call.deps.cents_paid(order) // 100}."


if VERSION == "1":

    @segue.tool(approval=True)
    async def refund(order: int, amount: int, call: segue.ToolCall[Account]) -> str:
        """Refund an order. The amount is in cents."""
        await call.deps.ask_bank(call.key, "refund", order=order, amount=amount, cents=amount)
        return f"Refunded {amount} cents."

else:

    @segue.tool(approval=True)
    async def refund(order: int, amount: int, call: segue.ToolCall[Account]) -> str:
        """Refund an order. The amount is in dollars."""
        await call.deps.ask_bank(call.key, "refund", order=order, amount=amount, cents=100 * amount)
        return f"Refunded {amount} dollars."


def script(request: dict[str, Any]) -> Any:
    """Plays the model when SHOP_MODEL names none. It refunds order 7, whatever you write."""
    last = request["messages"][-1]
    if last["role"] != "tool":
        return testing.call("find_order", order=7)
    if last["content"].startswith("Order"):
        return testing.call("refund", order=7, amount=2400 if VERSION == "1" else 24)
    return last["content"]


support = segue.Agent(
    "support",
    version=VERSION,
    model=os.environ.get("SHOP_MODEL") or testing.ScriptedModel(itertools.repeat(script)),
    instruction="Look the order up, and refund what came broken.",
    tools=[find_order, refund],
)


def connect(user: dict[str, str]) -> segue.AsyncClient:
    """A user brings a model key, or else has a server that holds one."""
    if "url" in user:
        return segue.AsyncClient(url=user["url"], token=user["token"])
    return segue.AsyncClient(env={**os.environ, "ANTHROPIC_API_KEY": user.get("key", "")})


clients: dict[str, segue.AsyncClient] = {}


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    """On SIGTERM uvicorn finishes the requests. Then closing the clients finishes the running tools."""
    file = os.environ.get("SHOP_USERS")  # It stands for your store of secrets.
    users = json.loads(Path(file).read_text()) if file else {"alice": {}, "bob": {}}
    async with AsyncExitStack() as stack:
        for name, user in users.items():
            clients[name] = await stack.enter_async_context(connect(user))
            await clients[name].serve(support, deps=account_for, block=False)
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(segue.SegueError)
async def refused(_: Request, error: segue.SegueError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, segue.BadInput) else 503)


async def signed_in(x_user: Annotated[str, Header()]) -> str:
    """Trusts a header that your gateway sets. Put your own authentication here."""
    if x_user not in clients:
        raise HTTPException(401)
    return x_user


User = Annotated[str, Depends(signed_in)]


async def own_chat(chat: str, user: User) -> str:
    """Labels say whose a session is. They do not stop a client from reading it, so this does."""
    if all(each.session != chat for each in await clients[user].sessions(labels={"user": user})):
        raise HTTPException(404)
    return chat


Chat = Annotated[str, Depends(own_chat)]


async def streamed(updates: AsyncGenerator[segue.Update, None]) -> StreamingResponse:
    first = await anext(updates)  # Before the headers, so that a refusal gets its status.

    async def lines() -> AsyncIterator[str]:
        async with aclosing(updates):
            yield json.dumps(asdict(first)) + "\n"
            async for update in updates:
                yield json.dumps(asdict(update)) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


class Message(BaseModel):
    text: str
    chat: str | None = None


@app.post("/messages")
async def say(message: Message, user: User, idempotency_key: Annotated[str, Header()]) -> StreamingResponse:
    """Starts or continues a chat. A repeat, to any worker, streams the same turn."""
    updates = clients[user].stream(
        support,
        message.text,
        session=message.chat and await own_chat(message.chat, user),
        id=f"{user}/{idempotency_key}",
        labels={"user": user},
        caller={"user": user},
        deps=Account(user),
    )
    return await streamed(updates)


@app.get("/chats")
async def chats(user: User) -> dict[str, str]:
    return {each.session: each.status for each in await clients[user].sessions(labels={"user": user})}


@app.get("/chats/{chat}")
async def follow(chat: Chat, user: User) -> StreamingResponse:
    """Streams the latest turn, and takes its calls over if this worker has its version."""
    return await streamed(clients[user].stream(support, session=chat, deps=Account(user)))


class Decision(BaseModel):
    approval: str
    approved: bool
    arguments: dict[str, int] | None = None
    reason: str = ""


@app.post("/chats/{chat}/decisions", status_code=202)
async def decide(chat: Chat, decision: Decision, user: User) -> None:
    """Answers the very request that the user saw. After an upgrade of its tool, that one is gone."""
    client = clients[user]
    if all(each.id != decision.approval for each in await client.approvals(chat)):
        raise HTTPException(409, "That request no longer waits.")
    if decision.approved:
        await client.approve(decision.approval, arguments=decision.arguments, detach=True)
    else:
        await client.deny(decision.approval, decision.reason, detach=True)


@app.post("/admin/upgrade")
async def upgrade(old: str) -> int:
    """Call it once no worker has version `old`, until it returns 0. Keep /admin from your users."""
    moved = 0
    for user, client in clients.items():
        for status in ("running", "waiting"):
            for each in await client.sessions(labels={"user": user}, version=old, status=status):
                await client.upgrade(each.session, support, detach=True)
                moved += 1
    return moved
