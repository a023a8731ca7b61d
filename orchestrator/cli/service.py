"""The `segue service` commands keep the engine up across restarts, and `segue notify` tries notifications."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json
from orchestrator.client import verbs

app = typer.Typer(no_args_is_help=True, help="Keep the engine up across restarts of the machine.")
KeysFile = Annotated[
    Path | None,
    typer.Option("--env-file", metavar="PATH", help="A file with your keys, which only you can read."),
]


def _conclude(done: "verbs.service.ServiceChanged", headline: str, as_json: bool) -> None:
    if as_json:
        say_json(done.model_dump(mode="json"))
    else:
        say(headline)
    if done.not_run:
        why = f"These could not be run ({done.problem})" if done.problem else "These start it"
        note("\n  ".join([f"{why}:", *done.not_run]), "yellow")
    elif done.advice:
        note(done.advice)
    raise typer.Exit(1 if done.problem else 0)


@app.command()
def install(
    env_file: KeysFile = None,
    start: Annotated[bool, typer.Option(help="Enable and start it, or only write its file.")] = True,
    as_json: o.JsonFlag = False,
) -> None:
    """Write a systemd user unit or a launchd agent, and start it. Exits 1 if it could not be started."""
    done = o.call(verbs.service.InstallService(env_file=env_file, start=start))
    _conclude(done, f"Wrote {done.file}.", as_json)


@app.command()
def uninstall(as_json: o.JsonFlag = False) -> None:
    """Stop the service, and remove its file."""
    done = o.call(verbs.service.UninstallService())
    _conclude(done, f"Removed {done.file}.", as_json)


@app.command()
def run(env_file: KeysFile = None) -> None:
    """Keep the engine up, in the foreground, and stop it at the end. The service runs this."""
    if env_file:
        os.environ.update(verbs.service.private_variables(env_file.expanduser()))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        o.call(verbs.service.KeepEngineUp())
    except KeyboardInterrupt:
        o.call(verbs.engine.StopEngine())


def notify(as_json: o.JsonFlag = False) -> None:
    """Send a test message to each URL under [notify] in the settings. Exits 1 if one fails."""
    tried = o.call(verbs.notify.TryNotifying())
    if as_json:
        say_json(tried)
    for each in () if as_json else tried:
        say(each.problem or f"Sent to {each.service}.", "red" if each.problem else "")
    raise typer.Exit(int(any(each.problem for each in tried)))
