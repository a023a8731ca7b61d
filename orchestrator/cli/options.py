"""This module defines the arguments, options and helpers that the `segue` commands share."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from orchestrator.cli.output import note, warn
from orchestrator.client import verbs
from orchestrator.config.names import agent_path
from orchestrator.config.text_files import decode_text, read_env_file
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.model.team import Team
    from orchestrator.transport.protocol import Transport, Verb

R = TypeVar("R")
Session = Annotated[str, typer.Argument(metavar="SESSION", help="An id, a unique id prefix or a title.")]
AgentFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", parser=agent_path, help="An agent file, `coder`, or a name that the server has."
    ),
]


def agent_option(help: str) -> Any:
    return typer.Option(metavar="FILE", parser=agent_path, help=help)


JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return as soon as the command is stored.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]
Yolo = Annotated[bool, typer.Option("--yolo", help="Run tools without asking. Deny rules still apply.")]
SandboxOption = Annotated[
    bool | None,
    typer.Option(
        "--sandbox/--no-sandbox", help="Confine the tools to the directory, whatever the agent file says."
    ),
]
AgentName = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="The agent, if not `root`.")]
ModelsOption = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="REF", help="Use this model instead, as REF or AGENT=REF. Repeatable."),
]
Directory = Annotated[
    Path | None, typer.Option("--cwd", metavar="DIR", help="The directory that tools work in.")
]
MaxCost = Annotated[
    float | None,
    typer.Option(
        "--max-cost", metavar="USD", help="Pause before spending more, sub-agents and summaries included."
    ),
]
EnvFiles = Annotated[
    list[Path] | None,
    typer.Option("--env-file", metavar="PATH", help="Read variables from this file too. Repeatable."),
]

Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Label the session. It never changes. Repeatable."),
]
WithLabels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Only sessions with this label. Repeatable."),
]
WithStatus = Annotated[
    str | None,
    typer.Option("--status", metavar="STATUS", help="Only running, waiting, idle or failed sessions."),
]
OlderThan = Annotated[
    str | None,
    typer.Option("--older-than", metavar="DURATION", help="Only those inactive for so long, such as 30d."),
]

Attached = Annotated[
    list[Path] | None,
    typer.Option("--attach", metavar="PATH", help="Add a text file or an image. Repeatable.", readable=False),
]

INTERRUPTED = 130
_MAX_INPUT = 32_000_000
_INPUT = Path("-")


Until = Annotated[
    str | None,
    typer.Option(metavar="CHECK", help="A command that must pass. If it fails, the agent gets its output."),
]
Tries = Annotated[
    int | None,
    typer.Option(metavar="N", help="How often a failed check goes back to the agent. With --until it is 3."),
]


def interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def transport() -> "Transport":
    from orchestrator.transport.choice import open_transport

    return open_transport()


def call(verb: "Verb[R]", observer: "verbs.verb.Observer | None" = None) -> R:
    """Runs a verb, and prints its notices."""
    return transport().call(verb, observer or show_notices)


def show_notices(update: "verbs.verb.Update") -> None:
    if isinstance(update, verbs.verb.Notice):
        note(update.text, "yellow")


def load_env_files(paths: Sequence[Path] | None) -> None:
    """Adds the files' variables to the environment, as if the shell had set them."""
    if paths and os.environ.get("SEGUE_URL", "").strip():
        raise BadInput("--env-file cannot work through a server, whose sessions use its own variables.")
    for path in paths or ():
        os.environ.update(read_env_file(path, dict(os.environ)))


def text_or_input(text: str) -> str:
    """Returns the text, or standard input if the text is `-`."""
    if text != "-":
        return text
    data = sys.stdin.buffer.read(_MAX_INPUT + 1)
    if len(data) > _MAX_INPUT:
        raise BadInput("Standard input is over 32 MB. Put it in a file for the agent to read.")
    return decode_text(data, "Standard input").replace("\r\n", "\n").strip("\n")


def read_team(file: Path, models: Sequence[str] | None = None, through: "Transport | None" = None) -> "Team":
    from orchestrator.client.teams import find_team

    team, warnings = find_team(through or transport(), file, models or ())
    warn(warnings)
    return team


def attachments(paths: Sequence[Path] | None) -> "tuple[verbs.attachments.Attachment, ...]":
    """The path `-` is standard input, which is left out if it is empty."""
    kind, found = verbs.attachments.Attachment, []
    for path in paths or ():
        if path != _INPUT:
            found.append(kind.read(path))
        elif text := text_or_input("-"):
            found.append(kind(name="standard input", data=text.encode()))
    return tuple(found)


def piped() -> list[Path]:
    """Returns standard input as an attachment's path, if it is a pipe or a file."""
    mode = os.fstat(0).st_mode
    if stat.S_ISFIFO(mode) and not select.select([0], [], [], 1)[0]:
        note("Reading standard input until it ends. `< /dev/null` skips that.")
    return [_INPUT] if stat.S_ISFIFO(mode) or stat.S_ISREG(mode) else []
