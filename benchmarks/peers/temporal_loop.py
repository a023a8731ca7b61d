"""A loop on Temporal: a workflow, with each model call and tool call an activity.

Local activities are quicker, but the workflow goes on before their results are stored.
"""

import uuid
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers import read_file
from benchmarks.peers.loop import Blocks, Share, exchange, opening, spread, wanted

_TIMEOUT = timedelta(minutes=10)


class Reader:
    def __init__(self) -> None:
        self._conversation = b""

    async def converse(self, prompt: str) -> str:
        added = opening(prompt)
        while True:
            known = len(self._conversation)
            self._conversation += added
            reply = await workflow.execute_activity(
                "ask", args=[known, added], start_to_close_timeout=_TIMEOUT
            )
            if not (path := wanted(reply)):
                return str(reply[-1]["text"])
            text = await workflow.execute_activity("read_file", path, start_to_close_timeout=_TIMEOUT)
            added = exchange(reply, text)

    def conversation(self) -> bytes:
        return self._conversation


async def main(share: Share) -> None:
    client, queue = await Client.connect(share.database), f"readers-{share.number}"
    conversations = dict[str, bytes]()

    async def ask(known: int, added: bytes) -> Blocks:
        """Temporal stores an activity's arguments, so it is given only what is new to this worker."""
        session = activity.info().workflow_id
        if len(earlier := conversations.get(session, b"")) == known:
            conversations[session] = earlier + added
        else:
            conversations[session] = await client.get_workflow_handle(session).query("conversation")
        return await share.ask(conversations[session])

    async def converse(prompt: str) -> str:
        session = uuid.uuid4().hex
        answer = await client.execute_workflow(
            "Reader", prompt, id=session, task_queue=queue, request_eager_start=True
        )
        del conversations[session]
        return str(answer)

    workflow.run(Reader.converse)
    workflow.query(Reader.conversation)
    slots = max(100, 2 * share.at_once)
    async with Worker(
        client,
        task_queue=queue,
        workflows=[workflow.defn(Reader)],
        activities=[activity.defn(ask), activity.defn(read_file)],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=slots,
        max_concurrent_workflow_tasks=slots,
    ):
        await share.run(converse)


if __name__ == "__main__":
    spread(main, uvloop.run)
