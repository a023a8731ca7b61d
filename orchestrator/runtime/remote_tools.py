"""This module runs a call of a `remote=` tool as a task, under the same rule against repeats as any tool."""

import json
import os
from pathlib import Path

from orchestrator.config.expand import without_literals
from orchestrator.model.binding import CONDITIONAL, defining
from orchestrator.model.items import Call
from orchestrator.model.remote import Declined, Remote, RemoteCall, TaskLost, WantsApproval
from orchestrator.model.tools import Arguments, Output, Run
from orchestrator.runtime.active import ActiveSession
from orchestrator.session.ending import UNKNOWN
from orchestrator.session.python_tools import entry_of

_TRIES = 3
"""For a repeatable tool, which may itself be what kills its process."""


def remote_runner(active: ActiveSession, call: Call) -> Run | None:
    """Returns what runs the call, if its tool is remote. That raises `Declined` if the tool cannot start."""
    state = active.state
    if not ((entry := entry_of(state.agent, call.name)) and "remote" in entry):
        return None
    remote = Remote.model_validate(entry["remote"])

    async def run(arguments: Arguments) -> Output:
        folders = remote.root, os.path.join(remote.root, *remote.module.split("."))
        if active.sandbox and any(active.sandbox.writable(Path(os.path.realpath(it))) for it in folders):
            raise Declined(
                f"Its code is in {remote.root}, where the agent's confined tools can write, and it would run "
                "outside the sandbox. Give the session another working directory."
            )
        pending = state.calls[call.id]
        order = RemoteCall(
            remote=remote,
            agent=state.agent.name,
            version=state.agent.version,
            tool=call.name,
            definition=json.dumps(defining(entry)),
            arguments=json.dumps(arguments),
            approved=pending.approved or entry["approval"] != CONDITIONAL,
            edited=pending.replaced is not None,
            key=state.call_key(pending.first_start),
            session=state.id,
            caller=state.binding.caller,
            labels=state.setup.labels,
            cwd=state.setup.cwd,
        )
        for _ in range(_TRIES if entry["repeatable"] else 1):
            try:
                result = await active.host.run_remote(order, without_literals(active.keys.env_without))
            except TaskLost as lost:
                why = str(lost)
                continue
            except TimeoutError:
                why = f"the tool was stopped at its time limit of {remote.timeout:g} s"
                break
            if result.unfinished:
                raise (WantsApproval if result.unfinished == "ask" else Declined)(result.text)
            return Output(result.text, result.error, result.images)
        return Output(UNKNOWN.format(why), error=True)

    return run
