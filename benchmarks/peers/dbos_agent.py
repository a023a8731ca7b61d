"""Pydantic AI on DBOS, which stores the outcome of each model call and tool call before it goes on."""

import asyncio

from dbos import DBOS
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from benchmarks.peers import INSTRUCTION, KEY, MAX_TOKENS, MODEL, orders, read_file


async def main() -> None:
    url, prompts, database, _ = orders()
    DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})
    agent = Agent(
        AnthropicModel(MODEL, provider=AnthropicProvider(base_url=url, api_key=KEY)),
        name="reader",
        instructions=INSTRUCTION,
        tools=[DBOS.step()(read_file)],
        model_settings={"max_tokens": MAX_TOKENS},
        capabilities=[DBOSDurability()],
    )

    async def converse(prompt: str) -> str:
        return str((await agent.run(prompt, usage_limits=UsageLimits(request_limit=None))).output)

    workflow = DBOS.workflow()(converse)
    DBOS.launch()
    await asyncio.gather(*map(workflow, prompts))
    DBOS.destroy()


if __name__ == "__main__":
    asyncio.run(main())
