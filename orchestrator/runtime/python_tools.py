"""This module waits for the user's program to answer a Python tool call, and detects when it has died."""

import time
from dataclasses import replace

from orchestrator.model.errors import SegueError
from orchestrator.model.items import Call
from orchestrator.model.tools import Output, Verdict
from orchestrator.runtime.active import ActiveSession, scrubbed
from orchestrator.runtime.checkpoints import before_writing
from orchestrator.session import outcomes as o
from orchestrator.session.approvals import is_allowed
from orchestrator.session.commands import Return, Take
from orchestrator.session.python_tools import awaited
from orchestrator.session.state import Assignment
from orchestrator.system.presence import LEASE_SECONDS, is_closing, present, server_is_down

OFFER_SECONDS = 2.0
"""If no program takes a call for this long, the turn pauses and the session releases its actor."""
OUTAGE_SECONDS = 600.0
"""A remote program cannot be heard while its server is down. Up to this long, that is not held against it."""
POLL_SECONDS = 0.25
"""Between checks that the program is alive. It grows to a tenth of a call's age, and at most 20-fold."""


def call_program(active: ActiveSession, call: Call | None) -> None:
    """The turn's program gets the call without an offer if it is known to run, which saves a round trip."""
    home = active.state.binding.program
    there = bool(home) and present(active.host.scratch, home)
    if there and is_closing(active.host.scratch, home):
        there = None
    elif there is None and active.state.program_away and not active.state.binding.id:
        there = False  # It has nothing of this turn's, and did not answer last time.
    active.report(o.ProgramNeeded(call, home if there else "", home if there is None else ""))


async def wait_for_program(active: ActiveSession) -> None:
    """Waits briefly for any command, and otherwise checks that the program is still there."""
    state, journal, found = active.state, active.journal, awaited(active.state)
    assert found
    call, assignment = found
    if active.lease[0] != assignment.seq:
        active.lease = assignment.seq, time.monotonic()
    pause = POLL_SECONDS
    if call and assignment.program:  # Each poll is a new effect, so its time so far has not been counted.
        age = time.time() - max(state.calls[call.id].since, state.spending.worked_until)
        active.extend_deadline(-age)
        pause = min(max(pause, age / 10), 20 * pause)
    if await journal.wait_for_command(pause) or _may_yet_answer(active, assignment):
        return
    # A program may answer and exit at once, and its answer may not have reached this process yet.
    await journal.read_inbox()
    if not journal.has_command:
        active.lease = 0, 0
        active.report(o.ProgramGone())


def _may_yet_answer(active: ActiveSession, assignment: Assignment) -> bool:
    now, scratch = time.monotonic(), active.host.scratch
    silence = now - active.lease[1]
    if not (program := assignment.program or assignment.reserved):
        return silence <= OFFER_SECONDS
    if (there := present(scratch, program)) is not None:
        return there
    if assignment.reserved and (active.state.program_away or not active.state.binding.id):
        return silence <= OFFER_SECONDS
    if silence <= OUTAGE_SECONDS and server_is_down(scratch, program):
        active.outage_seen = now
    return now - max(active.lease[1], active.outage_seen) <= LEASE_SECONDS


async def ask_for_tool(active: ActiveSession, call: Call, why: str) -> None:
    """Treats the call as one of a tool that always needs approval."""
    state, toolbox = active.state, await active.toolbox()
    verdict = Verdict("ask") if state.calls[call.id].approved else toolbox.wanting_approval(call)
    if verdict.decision == "ask":
        verdict = replace(verdict, reason=toolbox.scrubbed(call, why) or verdict.reason)
        if not (state.calls[call.id].approved or is_allowed(state, verdict)):
            verdict = await toolbox.before_asking(call, verdict)
    active.keys.refresh()
    active.report(o.ProgramAsked(call, scrubbed(active, verdict)))


async def receive(active: ActiveSession, name: str, command: Take | Return) -> None:
    """Applies a program's command for the awaited call or an abandoned one, after the I/O that it needs."""
    found, late = awaited(active.state), active.state.abandoned.get(command.called)
    call = late or (found.call if found else None)
    if isinstance(command, Take):
        active.lease = command.called, time.monotonic()
        if call and (await active.toolbox()).writes(call):  # A pause has closed the first checkpoint.
            await before_writing(active, [call])
    elif command.unfinished == "ask":
        if call and found and found.assignment.program and found.assignment.seq == command.called:
            await ask_for_tool(active, call, command.text)
    elif not command.unfinished:
        active.keys.refresh(written=active.state.files.open is not None)
        scrub = active.keys.scrub_error if command.error else active.keys.scrub
        output = Output(command.text, command.error, command.images)
        try:
            output = await (await active.toolbox()).after(call, output) if call else output
        except SegueError as error:
            if not late:
                raise
            output = Output(
                f"Its result is withheld, because it could not be screened: {error}", output.error
            )
        checked = {"text": scrub(output.text), "error": output.error, "images": output.images}
        command = command.model_copy(update=checked)
    await active.journal.process(name, command)
    if call and isinstance(command, Return) and command.unfinished == "ask" and active.state.approvals:
        await active.hook("on_user_input")
