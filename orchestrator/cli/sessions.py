"""These commands start sessions and talk to them: `run`, `send`, `spawn`, `wait`, `chat` and others."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import report, say
from orchestrator.cli.shorthand import is_prompt, names_a_file
from orchestrator.client import verbs
from orchestrator.config.names import CODER, agent_path
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import age
from orchestrator.model.labels import parsed
from orchestrator.model.times import moment, written

_FROM_INPUT = "`-` reads it from standard input."


def _is_task(file: str) -> bool:
    """Whether the only argument of `run` is a task for the built-in agent."""
    if not is_prompt(file) or names_a_file(file):
        return False
    return not (o.transport().remote and file in (each.name for each in o.call(verbs.served.ListServed())))


def run(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="An agent file, `coder`, or a name that the server has."),
    ],
    prompt: Annotated[str | None, typer.Argument(metavar="[PROMPT]", help=f"The task. {_FROM_INPUT}")] = None,
    agent: o.AgentName = None,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    yolo: o.Yolo = False,
    sandbox: o.SandboxOption = None,
    max_cost: o.MaxCost = None,
    until: o.Until = None,
    tries: o.Tries = None,
    attach: o.Attached = None,
    title: Annotated[str | None, typer.Option(help="A name for the session.")] = None,
    label: o.Labels = None,
    env_file: o.EnvFiles = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Start a session. With no prompt, on a terminal, start a chat.

    With no FILE, as in `segue run "fix the tests"`, a prompt of several words goes to the built-in agent.
    """
    if prompt is None and _is_task(file):
        file, prompt, attach = CODER, file, [*(attach or ()), *o.piped()]

    def prepared() -> "verbs.sessions.Start":
        o.load_env_files(env_file)
        return verbs.sessions.Start(
            team=o.read_team(agent_path(file), model),
            prompt=prompt and o.text_or_input(prompt),
            attachments=o.attachments(attach),
            agent=agent,
            cwd=cwd,
            yolo=yolo,
            sandbox=sandbox,
            max_cost=max_cost,
            until=until,
            tries=tries,
            title=title,
            labels=parsed(label or ()),
            detach=detach,
            live=True,
        )

    if prompt is None and not (detach or as_json) and o.interactive():
        from orchestrator.cli.chat.loop import run_chat

        run_chat(prepared)
        return
    from orchestrator.cli.turns import turn

    start = prepared()
    if prompt is None and not detach:
        raise BadInput("Give a prompt, or `-` to read it from standard input. A chat needs a terminal.")
    turn(start, as_json, detach, announce=not (detach or as_json))


def send(
    session: o.Session,
    text: Annotated[str, typer.Argument(metavar="TEXT", help=f"The message. {_FROM_INPUT}")],
    agent_file: Annotated[Path | None, o.agent_option("Reload the agent from this file.")] = None,
    agent: o.AgentName = None,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    yolo: Annotated[
        bool, typer.Option("--yolo", help="Run tools without asking, for this turn only.")
    ] = False,
    attach: o.Attached = None,
    after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Deliver it later, such as in 24h.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Deliver it at this time, in ISO 8601.")
    ] = None,
    unless_message: Annotated[
        bool, typer.Option("--unless-message", help="Drop a message for later if you write first.")
    ] = False,
    label: o.Labels = None,
    env_file: o.EnvFiles = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Send a message to a session. A busy session reads it after its current step."""
    from orchestrator.cli.turns import turn

    o.load_env_files(env_file)
    if model and not agent_file:
        raise BadInput("--model changes a model of an agent file. Name the file with --agent-file.")
    verb = verbs.sessions.Send(
        session=session,
        text=o.text_or_input(text),
        attachments=o.attachments(attach),
        labels=parsed(label or ()),
        detach=detach,
        live=True,
        after=age(after),
        at=None if at is None else written(moment(at)),
        unless_message=unless_message,
    )
    if agent_file or agent is not None or cwd or yolo:
        team = o.read_team(agent_file, model) if agent_file else None
        verb = verbs.sessions.ChangeAndSend(**dict(verb), team=team, agent=agent, cwd=cwd, yolo=yolo)
    if after is None and at is None:
        turn(verb, as_json, detach)
    else:
        queued = o.call(verb)
        report(as_json, queued, queued.reason)


def spawn(
    parent: Annotated[str, typer.Argument(metavar="PARENT", help="The session to start it under.")],
    agent: Annotated[str, typer.Argument(metavar="AGENT", help="An agent in the parent's file.")],
    task: Annotated[str, typer.Argument(metavar="TASK", help=f"Its task. {_FROM_INPUT}")],
    worktree: Annotated[bool, typer.Option("--worktree", help="Give it a git worktree of its own.")] = False,
    name: Annotated[
        str | None, typer.Option(help="What to call it. By default, its agent and a number.")
    ] = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Start a sub-agent under a session. Its report joins the parent's context."""
    from orchestrator.cli.turns import turn

    text = o.text_or_input(task)
    verb = verbs.sessions.Spawn(
        session=parent, agent=agent, task=text, name=name or "", worktree=worktree, detach=detach, live=True
    )
    turn(verb, as_json, detach)


def wait(
    session: o.Session,
    cwd: Annotated[Path | None, typer.Option(metavar="DIR", help="Give the session a new directory.")] = None,
    use_my_keys: Annotated[
        bool, typer.Option("--use-my-keys", help="Go on with this shell's keys, whichever the session had.")
    ] = False,
    env_file: o.EnvFiles = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Wait for a session's answer, resuming it after a crash or a missing key."""
    from orchestrator.cli.turns import watch

    o.load_env_files(env_file)
    watch(session, cwd, as_json, streaming=False, use_my_keys=use_my_keys)


def attach(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """Watch a session live until its turn ends. Ctrl-C leaves it running."""
    from orchestrator.cli.turns import watch

    watch(session, None, as_json, streaming=True)


def chat(
    session: Annotated[
        str | None, typer.Argument(metavar="[SESSION]", help="An id, a unique id prefix or a title.")
    ] = None,
    latest: Annotated[
        bool, typer.Option("--continue", "-c", help="Continue this folder's latest session.")
    ] = False,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Begin with this message. With no terminal, print the reply and exit."
        ),
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", "-p", help="Print the reply to --prompt and exit, on a terminal too.")
    ] = False,
    model: o.ModelsOption = None,
    sandbox: o.SandboxOption = None,
) -> None:
    """Continue a session as a chat. With no session, start the built-in coding agent."""
    from orchestrator.cli.chat.loop import run_chat

    def find() -> str:
        if session is not None:
            return o.call(verbs.listing.FindSession(session=session)).session
        if (found := o.call(verbs.listing.FindLatest())) is None:
            raise BadInput("No session has worked in this folder. `segue` starts one.")
        return found.session

    def start() -> "verbs.sessions.Start":
        return verbs.sessions.Start(team=o.read_team(Path(CODER), model), sandbox=sandbox)

    if session is not None and latest:
        raise BadInput("Name a session, or give --continue, but not both.")
    if (session is not None or latest) and (model or sandbox is not None):
        raise BadInput("--model and --no-sandbox are for a new session. An existing one keeps its settings.")
    is_new = session is None and not latest
    if print_only and prompt is None:
        raise BadInput("--print needs a prompt of two or more words, or --prompt TEXT.")
    if not print_only and o.interactive() and (prompt is None or sys.stdout.isatty()):
        run_chat(start if is_new else find, prompt)
    elif prompt is None:
        raise BadInput("A chat needs a terminal. Use `segue send`.")
    elif is_new:
        run(CODER, prompt, model=model, sandbox=sandbox, attach=o.piped())
    else:
        send(find(), prompt, attach=o.piped())


def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="Where to write it.")] = Path("agent.yaml"),
) -> None:
    """Write the built-in coding agent to a file that you can edit."""
    from orchestrator.agent_file import coder

    try:
        with file.open("xb") as written:
            written.write(coder.FILE.read_bytes())
    except FileExistsError:
        raise BadInput(f"{file} exists. Name another file.") from None
    say(f"Wrote {file}. `segue run {shlex.quote(str(file))}` starts it.")


def interrupt(session: o.Session, as_json: o.JsonFlag = False) -> None:
    """Stop the current turn, and the sub-agents that it waits for."""
    from orchestrator.cli.turns import result_with_advice

    result = result_with_advice(o.call(verbs.control.Interrupt(session=session)))
    report(as_json, result, f"Session {result.session} is {result.status}.")
