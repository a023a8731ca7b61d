"""This module ends a session's `wait_for` call once its cause is there, whatever woke the session."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator.model.items import Call
from orchestrator.model.tools import Output
from orchestrator.runtime.active import ActiveSession
from orchestrator.session import outcomes as o
from orchestrator.session import waits
from orchestrator.session.binding import held_back
from orchestrator.session.commands import COMMANDS, Interrupt, Wake
from orchestrator.session.events import WaitStarted
from orchestrator.system.tasks import spawn


async def end_if_over(active: ActiveSession, wait: WaitStarted, lacks_keys: Callable[[], bool]) -> bool:
    """Returns whether anything happened. `lacks_keys` pauses the turn if it does."""
    state, journal = active.state, active.journal
    messages = [it for it in journal.due_messages.values() if it.starts_turn]
    if active.job_alert:
        active.job_alert.cancel()
    cause = waits.cause(state, time.time())
    if messages:
        joins = any(it.firing or not held_back(state, it) for it in messages)
        active.report(o.WaitOver("message"))
        if not joins:  # It can only begin a turn of its own.
            journal.decide(Interrupt(reason="Another caller's message ended the wait, and so the turn."))
    elif state.turn and state.turn.paused:
        return False
    elif (cause or any(it.name == wait.signal for it in journal.held_signals)) and lacks_keys():
        return True
    elif cause == "signal":
        payload = active.keys.scrub(waits.awaited_signal(state)[1].payload)
        active.report(o.WaitOver(cause, Output(payload), active.news_of_variables()))
    elif wait.job and (output := await _output_if_ended(active, wait)):
        active.report(o.WaitOver("job", output, active.news_of_variables()))
    elif cause:
        active.report(o.WaitOver(cause, news=active.news_of_variables()))
    return state.wait is None


async def _output_if_ended(active: ActiveSession, wait: WaitStarted) -> Output | None:
    toolbox = await active.toolbox()
    if job := toolbox.running_job(wait.job):
        active.job_alert = spawn(_wake_after(active, job.saved))
        return None
    await active.journal.commit()  # A hook may follow the tool.
    view = Call(id=wait.call, name="view_background_job", arguments=json.dumps({"job_id": wait.job}))
    output = await toolbox.run(view)
    active.keys.refresh(written=True)
    return Output(active.keys.scrub(output.text), output.error)


async def _wake_after(active: ActiveSession, ended: asyncio.Future[None]) -> None:
    await asyncio.wait([ended])
    with suppress(Exception):  # The session's alarm makes up for a wake-up that is lost.
        wake = COMMANDS.envelope(secrets.token_hex(12), active.state.id, Wake())
        await asyncio.shield(active.journal.store.enqueue([wake]))
