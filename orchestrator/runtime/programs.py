"""Waiting for the user's program to take a call, and then to answer it."""

import asyncio
import time

from orchestrator.model.items import Call
from orchestrator.model.tools import Output
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.checkpoints import before_writing
from orchestrator.session import outcomes as o
from orchestrator.session.commands import Return
from orchestrator.session.ending import UNKNOWN
from orchestrator.session.state import ProgramCall
from orchestrator.system.presence import LEASE_SECONDS, present

OFFER_SECONDS = 2.0
"""After this long with no taker, the session gives up its actor and says that it waits."""
_LOOK_SECONDS = 0.25


def call_program(active: ActiveSession, call: Call | None) -> None:
    """The copy that had the last call gets this one unasked, which saves a round through the store."""
    last = active.state.program
    active.report(o.Calling(call, last if last and present(active.host.scratch, last) else ""))


async def attend(active: ActiveSession) -> None:
    """Returns for every command that jumps the queue, so a sign of life starts the lease afresh."""
    journal, turn = active.journal, active.state.turn
    assert turn and turn.program_call
    asked = turn.program_call
    # The program learns of the call with this commit, so the checkpoint still comes first.
    if (call := _call(active, asked)) and (await active.toolbox()).writes(call):
        await before_writing(active, [call])
    await journal.commit()
    began, over = time.monotonic(), False
    while True:
        journal.arrival.clear()
        for command in journal.inbox.values():
            if isinstance(command, Return) and command.called == asked.seq and asked.program:
                await _returned(active, asked, command)
                return
        if journal.next_command() is not None:
            return
        if over:
            break
        try:
            async with asyncio.timeout(_LOOK_SECONDS):
                await journal.arrival.wait()
        except TimeoutError:
            # A program may answer and end at once, so the inbox gets the last word.
            if over := _over(active, asked, time.monotonic() - began):
                await journal.read_inbox()
    await _abandoned(active, asked)


def _over(active: ActiveSession, asked: ProgramCall, waited: float) -> bool:
    if not asked.program:
        return waited > OFFER_SECONDS
    there = present(active.host.scratch, asked.program)
    return waited > LEASE_SECONDS if there is None else not there


def _call(active: ActiveSession, asked: ProgramCall) -> Call | None:
    return active.state.calls[asked.call].call if asked.call else None


async def _returned(active: ActiveSession, asked: ProgramCall, answer: Return) -> None:
    active.keys.refresh(written=active.state.files.open is not None)
    call, scrub = _call(active, asked), active.keys.scrub_error if answer.error else active.keys.scrub
    if answer.unfinished == "declined":
        active.report(o.Calling(call))
    elif answer.unfinished:
        await _abandoned(active, asked)
    elif call is None:
        active.report(o.Validated(scrub(answer.text) if answer.error else ""))
    else:
        output = await (await active.toolbox()).after(call, Output(answer.text, answer.error))
        active.report(o.Ran(call, Output(scrub(output.text), output.error)))


async def _abandoned(active: ActiveSession, asked: ProgramCall) -> None:
    call = _call(active, asked)
    if not asked.program:
        active.report(o.Unattended())
    elif call is None or (await active.toolbox()).repeatable(call):
        active.report(o.Calling(call))
    else:
        died = Output(UNKNOWN.format("the program ended while this tool ran"), error=True)
        active.report(o.Ran(call, died, lost=True))
