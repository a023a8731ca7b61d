"""This module reads the batch of a `map_agents` call, and its tasks' results, from inside the session."""

import json

from eventstore.codec import unpack
from orchestrator.batch import events as e
from orchestrator.batch.state import Batch, evolve
from orchestrator.model.costs import total
from orchestrator.model.tools import MapResults
from orchestrator.runtime.journal import Journal
from orchestrator.session.output import json_in


async def load(journal: Journal, stream: str) -> Batch:
    batch = Batch(stream)
    for stored in await journal.events_of(stream):
        evolve(batch, e.EVENTS.decode(stored.type, stored.version, stored.body))
    return batch


async def map_results(journal: Journal) -> MapResults | None:
    if not (started := next((it.map for it in journal.state.calls.values() if it.stage == "running"), None)):
        return None
    batch, items = await load(journal, started.batch), unpack(await journal.blob(started.items))
    results, costs = dict[str, dict[str, object]](), list[float | None]()
    for name in dict.fromkeys(name for name, _ in items):
        if not ((job := batch.jobs.get(name)) and job.ended):
            results[name] = {"error": "It was withdrawn."}
            continue
        task = await journal.peek(job.ended.session)
        costs.append(task.spending.total)
        if job.ended.outcome != "done" or not task.ended:
            results[name] = {"error": job.ended.reason or job.ended.outcome}
        else:
            reply = task.conversation.reply
            results[name] = {
                "output": json.loads(task.ended.completed or json_in(reply)) if task.ended.typed else reply
            }
        if job.ended.patch:
            results[name]["worktree"] = task.id
    cost = total(costs)
    return MapResults([{"item": item} | results[name] for name, item in items], started.reused, cost)
