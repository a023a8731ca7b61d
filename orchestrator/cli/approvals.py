"""The inbox of tool calls that wait for the user."""

from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import say, say_json

app = typer.Typer()
Request = Annotated[
    str, typer.Argument(metavar="ID", help="From `segue approvals`, or the session that waits.")
]


@app.command()
def approvals(as_json: o.Json = False) -> None:
    """List the tool calls and questions that wait for you."""
    waiting = [
        {"session": info.session, "agent": info.agent, **request}
        for info in o.archive().waiting()
        for request in info.approvals
    ]
    if as_json:
        say_json(waiting)
        return
    for request in waiting:
        say(f"{request['id']}  {request['agent']}  {request['tool']}", "bold")
        say(
            f"  {request['reason']}"
            if request["question"]
            else f"  {request['arguments']}\n  {request['reason']}"
        )
    if not waiting:
        say("Nothing is waiting.")


def _answer(request: str, approved: bool, text: str, detach: bool, as_json: bool) -> None:
    from dataclasses import asdict

    from orchestrator.cli.output import note
    from orchestrator.verbs import sessions
    from orchestrator.verbs.follow import Result, follow

    connection = o.connect()
    session = sessions.approve(connection, request, approved, o.text_or_input(text))
    note("Approved." if approved else "Denied.")
    while (parent := connection.archive.info(session).parent) and session in connection.archive.info(
        parent
    ).awaits:
        session = parent
    result = Result(session, "running") if detach else follow(connection, session, None, lambda: None)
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
