"""The inbox of tool calls that wait for the user."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json

if TYPE_CHECKING:
    from orchestrator.verbs.verb import Update

app = typer.Typer()
Request = Annotated[
    str, typer.Argument(metavar="ID", help="From `segue approvals`, or the session that waits.")
]


@app.command()
def approvals(as_json: o.Json = False) -> None:
    """List the tool calls and questions that wait for you."""
    from orchestrator.verbs.approvals import ListApprovals

    waiting = o.call(ListApprovals())
    if as_json:
        say_json([request.model_dump() for request in waiting])
        return
    for request in waiting:
        say(f"{request.id}  {request.agent}  {request.tool}", "bold")
        say(f"  {request.reason}" if request.question else f"  {request.arguments}\n  {request.reason}")
    if not waiting:
        say("Nothing is waiting.")


def _answer(request: str, approved: bool, text: str, detach: bool, as_json: bool) -> None:
    from orchestrator.cli.live import worded_result
    from orchestrator.verbs.approvals import Answer
    from orchestrator.verbs.follow import Began

    def observe(update: "Update") -> None:
        if isinstance(update, Began):
            note("Approved." if approved else "Denied.")
        o.show_notices(update)

    verb = Answer(request=request, approved=approved, text=o.text_or_input(text), detach=detach)
    result = worded_result(o.call(verb, observe))
    # The answer was delivered, so what the session does next is news and not this command's failure.
    if result.reason:
        note(result.reason, "yellow")
    if as_json:
        say_json(asdict(result))
    elif result.reply:
        say(result.reply)


@app.command()
def approve(
    request: Request,
    answer: Annotated[str, typer.Option(metavar="TEXT", help="The answer, if it is a question.")] = "",
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Let a waiting tool call run, or answer a question."""
    _answer(request, True, answer, detach, as_json)


@app.command()
def deny(
    request: Request,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What to tell the agent.")] = "",
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Refuse a waiting tool call. The agent is told, and goes on."""
    _answer(request, False, reason, detach, as_json)
