"""This module waits for the user's program to answer a Python tool call, and detects when it has died."""

import time

from orchestrator.model.items import Call
from orchestrator.model.tools import Output
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.checkpoints import before_writing
from orchestrator.session import outcomes as o
from orchestrator.session.commands import Return, Take
from orchestrator.session.python_tools import awaited
from orchestrator.system.presence import LEASE_SECONDS, present

OFFER_SECONDS = 2.0
"""If no program takes a call for this long, the turn pauses and the session releases its actor."""
POLL_SECONDS = 0.25


def call_program(active: ActiveSession, call: Call | None) -> None:
    """The copy that had the last call gets this one without an offer, which saves a round trip."""
    last = active.state.program
    active.report(o.ProgramNeeded(call, last if last and present(active.host.scratch, last) else ""))


async def wait_for_program(active: ActiveSession) -> None:
    """Waits briefly for any command, and otherwise checks that the program is still there."""
    state, journal, found = active.state, active.journal, awaited(active.state)
    assert found
    call, (program, seq, _) = found
    if active.lease[0] != seq:
        active.lease = seq, time.monotonic()
    if call and program:  # Each poll is a new effect, so the call's time so far has not been counted.
        active.extend_deadline(max(state.calls[call.id].since, state.spending.worked_until) - time.time())
    if await journal.wait_for_command(POLL_SECONDS):
        return
    silence = time.monotonic() - active.lease[1]
    there = present(active.host.scratch, program) if program else silence <= OFFER_SECONDS
    if there or (there is None and silence <= LEASE_SECONDS):
        return
    # A program may answer and exit at once, and its answer may not have reached this process yet.
    await journal.read_inbox()
    if not journal.has_command:
        active.lease = 0, 0
        active.report(o.ProgramGone())


async def receive(active: ActiveSession, name: str, command: Take | Return) -> None:
    """Applies the program's command for the awaited call, after the I/O that `decide` cannot do."""
    found = awaited(active.state)
    assert found
    call, toolbox = found.call, await active.toolbox()
    if isinstance(command, Take):
        active.lease = command.called, time.monotonic()
        if call and toolbox.writes(call):  # A pause has closed the first checkpoint.
            await before_writing(active, [call])
    elif not command.unfinished:
        active.keys.refresh(written=active.state.files.open is not None)
        scrub = active.keys.scrub_error if command.error else active.keys.scrub
        output = Output(command.text, command.error, command.images)
        if call:
            output = await toolbox.after(call, output)
        checked = {"text": scrub(output.text), "error": output.error, "images": output.images}
        command = command.model_copy(update=checked)
    await active.journal.process(name, command)
