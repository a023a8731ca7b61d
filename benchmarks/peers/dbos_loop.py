"""A loop on DBOS and PostgreSQL: a workflow, with each model call and tool call a step."""

import uvloop
from dbos import DBOS

from benchmarks.peers import read_file
from benchmarks.peers.loop import Blocks, Share, exchange, opening, spread, wanted


async def main(share: Share) -> None:
    DBOS(
        config={
            "name": "benchmark",
            "system_database_url": share.database,
            "executor_id": f"reader-{share.number}",
            "log_level": "ERROR",
        }
    )

    async def model(conversation: bytes) -> Blocks:
        return await share.ask(conversation)

    ask, read = DBOS.step()(model), DBOS.step()(read_file)

    async def converse(prompt: str) -> str:
        conversation = opening(prompt)
        while path := wanted(reply := await ask(conversation)):
            conversation += exchange(reply, await read(path))
        return str(reply[-1]["text"])

    workflow = DBOS.workflow()(converse)
    DBOS.launch()
    await share.run(workflow)
    DBOS.destroy()


if __name__ == "__main__":
    spread(main, uvloop.run)
