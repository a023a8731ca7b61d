"""This module checks the arguments that an approver puts in place of the model's."""

import json
from contextlib import suppress

from orchestrator.context.recall import RECALL
from orchestrator.model.errors import BadInput, SegueError, rejected
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import team
from orchestrator.session.approvals import requested
from orchestrator.session.commands import Approve
from orchestrator.session.evolve.external import is_external
from orchestrator.tools.tool import ToolError, checked, parse_arguments


async def approve_edited(active: ActiveSession, name: str, command: Approve) -> None:
    """Applies the command, or rejects it and leaves the request waiting."""
    journal = active.journal
    await journal.commit()  # Hooks may run.
    try:
        arguments = await _vetted(active, command)
    except SegueError as error:
        journal.settle(name, rejected(BadInput(f"Not approved. {active.keys.scrub(str(error))}")))
    else:
        await journal.process(name, command.model_copy(update={"arguments": arguments}))


async def _vetted(active: ActiveSession, command: Approve) -> str | None:
    """Returns the arguments to run, after the hooks, or None if they are the ones that were asked about."""
    state = active.state
    original, asked = requested(state, command)
    call = original.model_copy(update={"arguments": command.arguments})
    with suppress(ToolError):
        if parse_arguments(call.arguments) == parse_arguments(original.arguments):
            return None
    if asked.host:
        raise BadInput("The command has begun, so its arguments cannot change.")
    if is_external(state):
        raise BadInput("An external agent can run only its own arguments.")
    toolbox = await active.toolbox()
    verdict = await toolbox.screen(call)
    leaves = verdict.leaves_sandbox
    call = call.model_copy(update={"arguments": verdict.arguments or call.arguments})
    if verdict.decision != "deny":
        if own := next((it for it in (*team.offered(state.agent), RECALL) if it.name == call.name), None):
            checked(parse_arguments(call.arguments), json.loads(own.parameters_json))
        else:
            toolbox.validate(call)
        verdict = await toolbox.before_asking(call, verdict) if verdict.decision == "ask" else verdict
    if verdict.decision == "deny":
        raise BadInput(verdict.reason or "This call is not allowed.")
    if leaves and not asked.leaves_sandbox:
        raise BadInput("The agent did not ask to leave the sandbox, and other arguments cannot make it.")
    return call.arguments
