"""These commands list, approve and deny waiting tool calls, and manage "always allow" rules and yolo."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, print_passages, report, say, say_json, table
from orchestrator.client import verbs

RequestArgument = Annotated[
    str, typer.Argument(metavar="ID", help="An id from `segue approvals`, or a waiting session.")
]


def approvals(as_json: o.JsonFlag = False) -> None:
    """List the tool calls that need approval, and the questions that need an answer."""
    from orchestrator.display.approvals import approval_text

    waiting = o.call(verbs.approvals.ListApprovals())
    if as_json:
        say_json(waiting)
        return
    for request in waiting:
        say(f"{request.id}  {request.agent}  {request.tool}", "bold")
        print_passages((f"  {text}", role) for text, role in approval_text(request).body)
    if not waiting:
        say("Nothing is waiting.")


def _answer(
    request: str,
    approved: bool,
    text: str,
    detach: bool,
    as_json: bool,
    always: bool = False,
    arguments: str | None = None,
) -> None:
    from orchestrator.cli.turns import result_with_advice

    def observe(update: "verbs.verb.Update") -> None:
        if isinstance(update, verbs.follow.Began):
            note("Approved." if approved else "Denied.")
        o.show_notices(update)

    verb = verbs.approvals.Answer(
        request=request,
        approved=approved,
        text=o.text_or_input(text),
        always=always,
        arguments=arguments and o.text_or_input(arguments),
        via="command",
        detach=detach,
    )
    result = result_with_advice(o.call(verb, observe))
    # The answer was delivered, so a later failure of the session is not this command's failure.
    if result.reason:
        note(result.reason, "yellow")
    if as_json:
        say_json(asdict(result))
    elif result.reply:
        say(result.reply)


def approve(
    request: RequestArgument,
    answer: Annotated[str, typer.Option(metavar="TEXT", help="The answer, if it is a question.")] = "",
    always: Annotated[
        bool,
        typer.Option("--always", help="Also allow such calls for the rest of this session."),
    ] = False,
    arguments: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="Run the call with these, in place of all its arguments."),
    ] = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Approve a waiting tool call, or answer a question."""
    _answer(request, True, answer, detach, as_json, always, arguments)


def deny(
    request: RequestArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What to tell the agent.")] = "",
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Deny a waiting tool call. The agent is told, and continues."""
    _answer(request, False, reason, detach, as_json)


def rules(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """List the "always allow" rules of a session and its sub-agents."""
    from orchestrator.display.approvals import reveal_hidden

    found = o.call(verbs.approvals.ListRules(session=session))
    if as_json:
        say_json(found)
    else:
        table(
            ("ID", "ALWAYS ALLOWED"),
            [(each.id, reveal_hidden(each.rule)) for each in found],
            empty='There are no "always allow" rules.',
        )


def revoke(
    rule: Annotated[
        str, typer.Argument(metavar="ID", help="An id from `segue rules`, or a session, for all its rules.")
    ],
    as_json: o.JsonFlag = False,
) -> None:
    """Remove an "always allow" rule, so that such calls need approval again."""
    from orchestrator.display.approvals import reveal_hidden

    found = o.call(verbs.approvals.Revoke(rule=rule))
    report(as_json, found, "\n".join(f"No longer allowed: {reveal_hidden(each.rule)}" for each in found))


def yolo(
    session: o.Session,
    setting: Annotated[Literal["on", "off"], typer.Argument(metavar="on|off", case_sensitive=False)],
    as_json: o.JsonFlag = False,
) -> None:
    """Turn yolo mode (tools run without approval) on or off, from the session's next call."""
    on = setting == "on"
    o.call(verbs.approvals.StartYolo(session=session) if on else verbs.approvals.StopYolo(session=session))
    report(
        as_json,
        {"yolo": on},
        "Its tools now run without asking." if on else "It and its sub-agents now ask before they act.",
    )
