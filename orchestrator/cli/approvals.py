"""The inbox of tool calls that wait for the user, and the leave that lets them run unasked."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table

if TYPE_CHECKING:
    from orchestrator.verbs.verb import Update

app = typer.Typer()
Request = Annotated[
    str, typer.Argument(metavar="ID", help="From `segue approvals`, or the session that waits.")
]


@app.command()
def approvals(as_json: o.Json = False) -> None:
    """List the tool calls and questions that wait for you."""
    from orchestrator.cli.approval_prompt import print_body
    from orchestrator.display.approvals import question
    from orchestrator.verbs.run.approvals import ListApprovals

    waiting = o.call(ListApprovals())
    if as_json:
        say_json([request.model_dump() for request in waiting])
        return
    for request in waiting:
        say(f"{request.id}  {request.agent}  {request.tool}", "bold")
        print_body(question(request))
    if not waiting:
        say("Nothing is waiting.")


def _answer(
    request: str, approved: bool, text: str, detach: bool, as_json: bool, always: bool = False
) -> None:
    from orchestrator.cli.turns import worded_result
    from orchestrator.verbs.run.approvals import Answer
    from orchestrator.verbs.run.follow import Began

    def observe(update: "Update") -> None:
        if isinstance(update, Began):
            note("Approved." if approved else "Denied.")
        o.show_notices(update)

    verb = Answer(
        request=request,
        approved=approved,
        text=o.text_or_input(text),
        always=always,
        via="command",
        detach=detach,
    )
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
    always: Annotated[
        bool,
        typer.Option("--always", help="Also add the rule that `segue approvals` shows, for this session."),
    ] = False,
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Let a waiting tool call run, or answer a question."""
    _answer(request, True, answer, detach, as_json, always)


@app.command()
def deny(
    request: Request,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What to tell the agent.")] = "",
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Refuse a waiting tool call. The agent is told, and goes on."""
    _answer(request, False, reason, detach, as_json)


@app.command()
def rules(session: o.Session, as_json: o.Json = False) -> None:
    """List what you have allowed always, in a session and its sub-agents."""
    from orchestrator.display.approvals import revealed
    from orchestrator.verbs.run.approvals import ListRules

    found = o.call(ListRules(session=session))
    if as_json:
        say_json(found)
    elif found:
        table(("ID", "ALWAYS ALLOWED"), [(each.id, revealed(each.rule)) for each in found])
    else:
        say("Nothing has been allowed always.")


@app.command()
def revoke(
    rule: Annotated[
        str, typer.Argument(metavar="ID", help="From `segue rules`, or a session for all of them.")
    ],
    as_json: o.Json = False,
) -> None:
    """Take back an answer of "always", so that such calls ask again."""
    from orchestrator.display.approvals import revealed
    from orchestrator.verbs.run.approvals import Revoke

    found = o.call(Revoke(rule=rule))
    if as_json:
        say_json(found)
    else:
        say("\n".join(f"No longer allowed: {revealed(each.rule)}" for each in found))


@app.command()
def yolo(
    session: o.Session,
    setting: Annotated[Literal["on", "off"], typer.Argument(metavar="on|off", case_sensitive=False)],
    as_json: o.Json = False,
) -> None:
    """Switch running tools without asking on or off, from the session's next call."""
    from orchestrator.verbs.run.approvals import StartYolo, StopYolo

    on = setting == "on"
    o.call(StartYolo(session=session) if on else StopYolo(session=session))
    if as_json:
        say_json({"yolo": on})
    else:
        say("Its tools now run without asking." if on else "It and its sub-agents now ask before they act.")
