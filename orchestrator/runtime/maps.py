"""This module starts the batch of a `map_agents` call, and asks first about a large one that has no cap."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from eventstore.codec import pack
from orchestrator.batch import events as batches
from orchestrator.batch.decide import by_other_definitions
from orchestrator.context.tokens import estimate_tokens
from orchestrator.model.binding import Binding
from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call
from orchestrator.model.text import usd
from orchestrator.model.tools import MapJob, Output, Verdict
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.map_results import load
from orchestrator.runtime.model_access import describe
from orchestrator.session import maps
from orchestrator.session import outcomes as o
from orchestrator.session.events import MapStarted
from orchestrator.tools.map import PLACEHOLDER
from orchestrator.tools.toolbox import Toolbox

LARGE = 100
"""More new items than this need approval, unless a budget has a limit."""
_OVERHEAD_TOKENS, _REPLY_TOKENS = 1000, 200
"""What the estimate assumes of each item, for the tools' definitions and for the reply."""


class _Prepared(NamedTuple):
    job: MapJob
    batch: str
    order: batches.Submit
    items: list[tuple[str, str]]
    """Each one's task id and text."""
    done: set[str]


async def _prepare(active: ActiveSession, toolbox: Toolbox, call: Call) -> _Prepared | None:
    if not (job := await asyncio.to_thread(toolbox.map_job, call)):
        return None
    state, keys = active.state, active.keys
    keys.refresh(written=True)
    # All at once, since that is quicker. A marker has no line end in it.
    texts = toolbox.scrubbed(call, keys.scrub("\n".join(job.items))).split("\n")
    items = [(maps.digest(text)[:24], text) for text in texts]
    binding = None if state.binding == Binding() else state.binding
    order = batches.Submit(
        settings=batches.Configured(
            setup=maps.task_setup(state, job), concurrency=job.concurrency, binding=binding
        ),
        tasks=tuple(
            batches.Task(id=id, prompt=job.prompt.replace(PLACEHOLDER, it)) for id, it in dict(items).items()
        ),
        retry_failed=True,
        earlier="redo",
    )
    batch = await load(active.journal, batches.PREFIX + maps.batch_suffix(state, job))
    ended = {id: batch.jobs[id] for id, _ in items if id in batch.jobs and batch.stage(id) == "done"}
    done = {id for id, it in ended.items() if it.task.prompt}  # A purge blanks it.
    order = order.model_copy(
        update={"again": tuple(ended[id].sessions[-1] for id in sorted(ended.keys() - done))}
    )
    return _Prepared(job, batch.id, order, items, done - by_other_definitions(batch, order).keys())


async def screened(active: ActiveSession, toolbox: Toolbox, call: Call, verdict: Verdict) -> Verdict:
    """No rule allows a large map for ever, since the next may cost far more."""
    state = active.state
    if verdict.decision == "deny" or state.capped or state.yolo:
        return verdict
    try:
        found = await _prepare(active, toolbox, call)
    except SegueError:
        return verdict
    if not found or len(new := [it for it in found.order.tasks if it.id not in found.done]) <= LARGE:
        return verdict
    assert state.setup.team
    agent = state.setup.team.agents[found.job.agent]
    each = estimate_tokens(agent.instruction) + _OVERHEAD_TOKENS
    tokens = sum(each + estimate_tokens(task.prompt) for task in new)
    price = (await describe(active, agent.choices[0].model)).price
    cost = (tokens * price.input + len(new) * _REPLY_TOKENS * price.output) / 1e6 if price else None
    estimate = f"about {usd(cost)}" if cost is not None else f"about {tokens:,} tokens of input"
    reason = (
        f"This runs {agent.name} on {len(new):,} items, and no budget caps it. With one request for "
        f"each, that is {estimate}. Each round of tool calls adds as much again, or more."
    )
    return replace(verdict, decision="ask", reason=reason, rule=None, unless_recorded=None)


async def start(active: ActiveSession, toolbox: Toolbox, call: Call) -> bool:
    """Returns False if the call is invalid, and the tool is to say why."""
    try:
        if not (found := await _prepare(active, toolbox, call)):
            return False
    except SegueError as error:
        active.report(o.ToolRan(call, Output(str(error), error=True)))
        return True
    state, journal = active.state, active.journal
    started = MapStarted(
        call=call.id,
        batch=found.batch,
        items=journal.keep(pack(found.items)),
        count=len(found.items),
        reused=sum(id in found.done for id, _ in found.items),
        arguments=state.calls[call.id].new_arguments(call),
    )
    active.report(started)
    order = found.order.model_copy(update={"awaited": state.seq})
    journal.unsaved.envelopes.append(
        batches.COMMANDS.envelope(f"{state.id}:{state.seq}:map", found.batch, order)
    )
    return True
