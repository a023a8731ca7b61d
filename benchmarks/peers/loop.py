"""What the hand-written loops share: the cheapest way to call the model, and a process for each core."""

import asyncio
import json
import math
import multiprocessing
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from typing import Any

import httpx2
from anthropic import AsyncAnthropic

from benchmarks.peers import ANSWER, INSTRUCTION, KEY, MAX_TOKENS, MODEL, Orders, orders

Blocks = list[dict[str, Any]]

# A client walks all its connections at every request, so many sessions are quicker on several.
SESSIONS_PER_CLIENT = 16
_SETUP_SECONDS = 120
_TOOL = {
    "name": "read_file",
    "description": "Read a text file.",
    "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}
_REQUEST = {"model": MODEL, "max_tokens": MAX_TOKENS, "system": INSTRUCTION, "tools": [_TOOL], "messages": []}
_OPENING = json.dumps(_REQUEST).encode().removesuffix(b"]}")


def opening(prompt: str) -> bytes:
    """A conversation is its messages as JSON, without the brackets. Each is encoded only once."""
    return json.dumps({"role": "user", "content": prompt}).encode()


def exchange(reply: Blocks, text: str) -> bytes:
    """What a step adds to a conversation: the reply, and the result of the tool that it called."""
    result = {"type": "tool_result", "tool_use_id": reply[-1]["id"], "content": text}
    messages = [{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}]
    return b"," + json.dumps(messages).encode()[1:-1]


def wanted(reply: Blocks) -> str | None:
    """The file that the model asks for."""
    return str(reply[-1]["input"]["path"]) if reply[-1]["type"] == "tool_use" else None


class Share:
    """One process's part of the orders."""

    def __init__(self, whole: Orders, number: int, everyone: Barrier) -> None:
        self.number, self.database, self._everyone = number, whole.database, everyone
        self._prompts = whole.prompts[number :: everyone.parties]
        self.at_once = len(range(number, whole.at_once, everyone.parties))
        self._clients = {
            _Client(AsyncAnthropic(base_url=whole.url, api_key=KEY))
            for _ in range(0, self.at_once, SESSIONS_PER_CLIENT)
        }

    async def ask(self, conversation: bytes) -> Blocks:
        client = min(self._clients, key=lambda each: each.calls)
        client.calls += 1
        try:
            body = b"".join((_OPENING, conversation, b"]}"))
            response = await client.sdk.post("/v1/messages", cast_to=httpx2.Response, content=body)
        finally:
            client.calls -= 1
        return list(response.json()["content"])

    async def run(self, converse: Callable[[str], Awaitable[str]]) -> None:
        """Runs the sessions, once every process is ready to."""
        waiting = iter(self._prompts)

        async def work() -> None:
            for prompt in waiting:
                if (answer := await converse(prompt)) != ANSWER:
                    raise RuntimeError(f"A session ended with {answer!r}.")

        await asyncio.to_thread(self._everyone.wait, _SETUP_SECONDS)
        await asyncio.gather(*(work() for _ in range(self.at_once)))


@dataclass(eq=False)
class _Client:
    sdk: AsyncAnthropic
    calls: int = 0


def spread(
    main: Callable[[Share], Coroutine[Any, Any, None]], run: Callable[[Any], None] = asyncio.run
) -> None:
    """Shares the sessions among a process for each core, as far as there are enough of them."""
    whole, context = orders(), multiprocessing.get_context("fork")
    everyone = context.Barrier(min(os.cpu_count() or 1, math.ceil(whole.at_once / SESSIONS_PER_CLIENT)))

    def work(number: int) -> None:
        run(main(Share(whole, number, everyone)))

    others = [context.Process(target=work, args=(n,), daemon=True) for n in range(1, everyone.parties)]
    for process in others:
        process.start()
    work(0)
    for process in others:
        process.join()
    sys.exit(any(process.exitcode for process in others))
