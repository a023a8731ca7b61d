"""LangGraph's `create_agent`, with each step on disk before the next one starts.

With `--delta`, messages go through `DeltaChannel`, a beta feature that stores what each step adds.
"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.peers import INSTRUCTION, KEY, MAX_TOKENS, MODEL, orders, read_file


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer)]


def _read(path: str) -> str:
    return Path(path).read_text()


def _agent(url: str, checkpointer: Any) -> Any:
    return create_agent(
        ChatAnthropic(model=MODEL, base_url=url, api_key=KEY, max_tokens=MAX_TOKENS),
        tools=[StructuredTool.from_function(_read, read_file, "read_file", read_file.__doc__)],
        system_prompt=INSTRUCTION,
        checkpointer=checkpointer,
        state_schema=DeltaState if "--delta" in sys.argv else None,
    )


def _turn(prompt: str) -> dict[str, Any]:
    return {
        "input": {"messages": [{"role": "user", "content": prompt}]},
        "config": {"configurable": {"thread_id": prompt}},
        "durability": "sync",
    }


async def _many(url: str, prompts: list[str], database: str) -> None:
    async with AsyncSqliteSaver.from_conn_string(database) as checkpointer:
        agent = _agent(url, checkpointer)
        await asyncio.gather(*(agent.ainvoke(**_turn(prompt)) for prompt in prompts))


def main() -> None:
    url, prompts, database, _ = orders()
    if len(prompts) > 1:
        asyncio.run(_many(url, prompts, database))
        return
    with SqliteSaver.from_conn_string(database) as checkpointer:
        _agent(url, checkpointer).invoke(**_turn(prompts[0]))


if __name__ == "__main__":
    main()
