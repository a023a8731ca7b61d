"""The least that an agent can do: post growing bytes through the SDK, and store nothing."""

import asyncio
import json

import httpx2
from anthropic import AsyncAnthropic

from benchmarks.peers import KEY, MAX_TOKENS, MODEL, orders, read_file

# A client walks all its connections at every request, so many sessions are quicker on several.
_SESSIONS_PER_CLIENT = 16


def _message(role: str, content: object) -> bytes:
    return json.dumps({"role": role, "content": content}).encode()


async def converse(client: AsyncAnthropic, prompt: str) -> None:
    body = json.dumps({"model": MODEL, "max_tokens": MAX_TOKENS, "messages": []}).encode()[:-2]
    body += _message("user", prompt)
    while True:
        response = await client.post("/v1/messages", cast_to=httpx2.Response, content=body + b"]}")
        blocks = response.json()["content"]
        if (call := blocks[-1])["type"] != "tool_use":
            return
        text = await read_file(**call["input"])
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        body += b",%b,%b" % (_message("assistant", blocks), _message("user", [result]))


async def main() -> None:
    url, prompts, _, at_once = orders()
    clients = [AsyncAnthropic(base_url=url, api_key=KEY) for _ in range(0, at_once, _SESSIONS_PER_CLIENT)]
    waiting = iter(prompts)

    async def work(client: AsyncAnthropic) -> None:
        for prompt in waiting:
            await converse(client, prompt)

    await asyncio.gather(*(work(clients[number // _SESSIONS_PER_CLIENT]) for number in range(at_once)))


if __name__ == "__main__":
    asyncio.run(main())
