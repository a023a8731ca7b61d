"""This module follows a turn for a `segue` command, and handles approvals, Ctrl-C and the exit code."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json
from orchestrator.cli.printer import Printer
from orchestrator.client import verbs
from orchestrator.display.events import CompactionStage, Retrying
from orchestrator.display.projection import QUEUED, Projection
from orchestrator.display.remedies import error_message, with_advice
from orchestrator.model.errors import BadInput
from orchestrator.transport.protocol import Transport, Verb
from orchestrator.verbs.run.approvals import Answer, ListApprovals
from orchestrator.verbs.run.control import Interrupt, MoveAndWait, Wait
from orchestrator.verbs.run.follow import Happened, Result
from orchestrator.verbs.verb import Update
from orchestrator.verbs.workspace.tabs import MarkPrinted


def show_stages(update: Update) -> None:
    if isinstance(update, verbs.compaction.CompactionQueued):
        note(QUEUED)
    for event in Projection().apply(update) if isinstance(update, Happened) else ():
        if isinstance(event, CompactionStage | Retrying):
            note(event.text, "yellow" if isinstance(event, Retrying) else "dim")
    o.show_notices(update)


def follow_turn(
    transport: Transport, verb: Verb[Result], printer: Printer, *, ask: bool, owns: bool = True
) -> Result:
    """Follows a turn and prompts for its approvals. Ctrl-C interrupts the turn if `owns` is set."""
    try:
        result = transport.call(verb, printer)
        while ask and result.waiting_on:
            waiting = transport.call(ListApprovals(session=result.waiting_on))
            if not waiting or waiting[0].session != result.waiting_on:
                break
            given = printer.asker.ask(waiting[0])
            answer = Answer(
                request=waiting[0].id, via="command", top=result.session, live=True, **given._asdict()
            )
            try:
                result = transport.call(answer, printer)
            except BadInput as error:
                note(error_message(error), "yellow")
                result = transport.call(Wait(session=result.session, live=True), printer)
    except (KeyboardInterrupt, EOFError):
        note("")
        if owns and printer.session:
            with suppress(BadInput):  # The session may not be stored yet.
                transport.call(Interrupt(session=printer.session))
                note(f"Interrupted. `segue send {printer.session} TEXT` continues.")
        raise typer.Exit(o.INTERRUPTED) from None
    finally:
        if printer.asker.draft:
            note(f"You typed this, and it was not sent: {printer.asker.draft}", "yellow")
    return result_with_advice(result)


def result_with_advice(result: Result) -> Result:
    """Returns the result with advice appended to its reason."""
    return replace(result, reason=with_advice(result.reason, result.remedy))


def exit_code(result: Result, own_turn: bool) -> int:
    if result.status == "waiting" or (own_turn and result.outcome == "interrupted"):
        return 3
    return {"refused": 2, "failed": 1}.get(result.outcome or "", 0)


def _conclude(result: Result, as_json: bool, *, own_turn: bool = True) -> None:
    """Prints the result, and exits with its code."""
    code = exit_code(result, own_turn)
    if result.reason:
        note(result.reason, "red" if code in (1, 2) else "yellow")
    if as_json:
        say_json(asdict(result))
    raise typer.Exit(code)


def turn(verb: Verb[Result], as_json: bool, detach: bool, announce: bool = False) -> None:
    """Runs a verb that starts a turn, and exits with the turn's exit code."""
    result = follow_turn(o.transport(), verb, Printer(as_json, announce), ask=o.interactive() and not as_json)
    if detach and not as_json:
        say(result.session)
    elif not as_json:
        o.call(MarkPrinted(session=result.session))
    _conclude(result, as_json)


def watch(session: str, cwd: Path | None, as_json: bool, streaming: bool, use_my_keys: bool = False) -> None:
    """Follows a turn that another command started, and exits with the turn's exit code."""
    verb = Wait(session=session, live=streaming) if cwd is None else MoveAndWait(session=session, cwd=cwd)
    verb = verb.model_copy(update={"use_my_keys": use_my_keys})
    printer, ask = Printer(as_json), streaming and o.interactive() and not as_json
    result = follow_turn(o.transport(), verb, printer, ask=ask, owns=False)
    if result.reply and not (as_json or printer.replied):
        say(result.reply)
    _conclude(result, as_json, own_turn=False)
