"""Pydantic AI, which stores nothing."""

import asyncio

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from benchmarks.peers import INSTRUCTION, KEY, MAX_TOKENS, MODEL, orders, read_file


async def main() -> None:
    url, prompts, *_ = orders()
    model = AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key=KEY))
    agent = Agent(
        model, instructions=INSTRUCTION, tools=[read_file], model_settings={"max_tokens": MAX_TOKENS}
    )
    unlimited = UsageLimits(request_limit=None)
    await asyncio.gather(*(agent.run(prompt, usage_limits=unlimited) for prompt in prompts))


if __name__ == "__main__":
    asyncio.run(main())
