"""A loop on Restate, whose log has each model reply and tool result before the loop goes on."""

import asyncio
import itertools
import socket

import httpx2
import restate
import uvloop
from hypercorn import Config
from hypercorn.asyncio import serve

from benchmarks.peers import read_file
from benchmarks.peers.loop import SESSIONS_PER_CLIENT, Share, exchange, opening, spread, wanted

_UNLIMITED = 2**31 - 1
_GREETINGS = 32
"""Enough to reach every partition, so that none is still starting when the clock does."""


async def main(share: Share) -> None:
    # Each process is a service of its own, which divides the sessions evenly among them.
    name = f"Reader{share.number}"

    async def converse(ctx: restate.Context, prompt: str) -> str:
        conversation = opening(prompt)
        while path := wanted(reply := await ctx.run_typed("model", share.ask, conversation=conversation)):
            conversation += exchange(reply, await ctx.run_typed("read_file", read_file, path=path))
        return str(reply[-1]["text"])

    async def greet(ctx: restate.Context, text: str) -> str:
        return text

    service = restate.Service(name)
    service.handler()(converse)
    service.handler()(greet)

    listener, config, done = socket.create_server(("127.0.0.1", 0)), Config(), asyncio.Event()
    endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config.bind = [f"fd://{listener.detach()}"]
    # As Restate's guide to serving in production has them.
    config.h2_max_concurrent_streams = config.keep_alive_max_requests = _UNLIMITED
    config.keep_alive_timeout = _UNLIMITED
    config.graceful_timeout = 0
    serving = asyncio.create_task(serve(restate.app([service]), config, shutdown_trigger=done.wait))

    admin, ingress = share.database.split()
    clients = itertools.cycle(
        [httpx2.AsyncClient(timeout=None) for _ in range(0, share.at_once, SESSIONS_PER_CLIENT)]
    )

    async def post(url: str, body: object) -> str:
        return str((await next(clients).post(url, json=body)).raise_for_status().json())

    await post(f"{admin}/deployments", {"uri": endpoint})
    for _ in range(_GREETINGS):
        await post(f"{ingress}/{name}/greet", "Hello.")
    await share.run(lambda prompt: post(f"{ingress}/{name}/converse", prompt))
    done.set()
    serving.cancel()


if __name__ == "__main__":
    spread(main, uvloop.run)
