"""The OpenHands SDK, which writes each event to a file of its own. It needs Python 3.12."""

import os

# Otherwise LiteLLM downloads its price list when it is imported.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENHANDS_SUPPRESS_BANNER="1", LOG_LEVEL="ERROR")

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from openhands.sdk import LLM, Action, Agent, Conversation, Observation, ToolDefinition
from openhands.sdk.tool import Tool, ToolExecutor, register_tool

from benchmarks.peers import INSTRUCTION, KEY, MAX_TOKENS, MODEL, orders


class Read(Action):  # type: ignore[misc]
    path: str


class Text(Observation):  # type: ignore[misc]
    pass


class Reader(ToolExecutor):  # type: ignore[misc]
    def __call__(self, action: Read, conversation: object = None) -> Any:
        return Text.from_text(Path(action.path).read_text())


class ReadFileTool(ToolDefinition[Read, Text]):  # type: ignore[misc]
    @classmethod
    def create(cls, conv_state: object = None) -> Sequence[Self]:
        return [
            cls(description="Read a text file.", action_type=Read, observation_type=Text, executor=Reader())
        ]


def main() -> None:
    url, prompts, database, _ = orders()
    register_tool(ReadFileTool.name, ReadFileTool)

    def converse(prompt: str) -> None:
        llm = LLM(model=f"anthropic/{MODEL}", base_url=url, api_key=KEY, max_output_tokens=MAX_TOKENS)
        tools = [Tool(name=ReadFileTool.name)]
        conversation = Conversation(
            Agent(llm=llm, tools=tools, system_prompt=INSTRUCTION, include_default_tools=[]),
            workspace=".",
            persistence_dir=database,
            max_iteration_per_run=10_000,
            visualizer=None,
            delete_on_close=False,
        )
        conversation.send_message(prompt)
        conversation.run()

    with ThreadPoolExecutor(len(prompts)) as threads:
        list(threads.map(converse, prompts))


if __name__ == "__main__":
    main()
