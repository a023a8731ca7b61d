"""The least that an agent can do: post growing bytes through the SDK, and store nothing."""

from benchmarks.peers import read_file
from benchmarks.peers.loop import Share, exchange, opening, spread, wanted


async def main(share: Share) -> None:
    async def converse(prompt: str) -> str:
        conversation = opening(prompt)
        while path := wanted(reply := await share.ask(conversation)):
            conversation += exchange(reply, await read_file(path))
        return str(reply[-1]["text"])

    await share.run(converse)


if __name__ == "__main__":
    spread(main)
