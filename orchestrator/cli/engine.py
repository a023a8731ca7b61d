"""These commands start, stop and inspect the engine: `up`, `down`, `status` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import Style, report, say, say_json, table, warn
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.model.engine import EngineStatus


_LEVEL_STYLES: dict[str, Style] = {"ok": "green", "warning": "yellow", "problem": "red"}


def up(
    ray_address: Annotated[
        str | None,
        typer.Option(metavar="ADDR", help="Run on this Ray cluster, as HOST:PORT or `auto`, until `down`."),
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Start the engine, and return when it is ready. Other commands start it when they need it."""
    found = o.call(verbs.engine.StartEngine(ray_address=ray_address))
    report(as_json, found, _headline(found))
    _note_problems(found)


def down(as_json: o.JsonFlag = False) -> None:
    """Stop the engine and any running tools. Unfinished work resumes when it next starts."""
    running = o.call(verbs.engine.StopEngine())
    found = o.call(verbs.engine.ReadEngineStatus())
    report(as_json, found, "The engine has stopped." if running else "The engine was not running.")
    warn(filter(None, [found.warning]))


def status(as_json: o.JsonFlag = False) -> None:
    """Show the engine's nodes, actors and queue, without starting it."""
    found = o.call(verbs.engine.ReadEngineStatus())
    report(as_json, found, _headline(found))
    if found.running and not as_json:
        queues, spare = found.queues, len(found.spare_actors)
        say(f"Sessions: {queues.running} running, {queues.queued} queued. Spare actors: {spare}.")
        if found.ray_address:
            say()
            nodes = [
                [n.address, n.state, str(n.actors), str(n.sessions), "log" * (n.log and not found.database)]
                for n in found.nodes
            ]
            table(["NODE", "STATE", "ACTORS", "SESSIONS", "HOLDS"], nodes, right={2, 3})
        if actors := found.actors:
            say()
            rows = [[actor.session, str(actor.pid), actor.node] for actor in actors]
            table(["SESSION", "PID", "NODE"], rows, right={1})
    if found.database and not as_json:
        say()
        say(f"The log is in {found.database}.")
        if engines := found.engines:
            rows = [[e.name, str(e.streams), "this one" * (e.name == found.name)] for e in engines]
            table(["ENGINE", "AT WORK", ""], rows, right={1})
    _note_problems(found)


def _headline(found: "EngineStatus") -> str:
    where = f"the cluster at {found.ray_address}" if found.ray_address else "this machine"
    if found.running:
        return f"The engine is running on {where}, as process {found.pid}."
    return f"The engine is not running. The next command that writes starts it on {where}."


def _note_problems(found: "EngineStatus") -> None:
    problems = [found.problem, found.warning, *(node.problem for node in found.nodes)]
    warn(dict.fromkeys(filter(None, problems)))


def doctor(
    model: Annotated[
        str | None,
        typer.Option(
            metavar="REF", help="Check this model instead, with real requests that cost a few cents."
        ),
    ] = None,
    agent_file: Annotated[
        Path | None, o.agent_option("Check this file's model, or the one that it defines as REF.")
    ] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(metavar="USD", help="The most that checking a model may cost, if not 0.25."),
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Check the install, the state directory, the log and the engine, or a model. Exits 1 on a problem."""
    if model is not None or agent_file:
        from orchestrator.cli.model_doctor import check_model

        raise typer.Exit(check_model(model, agent_file, max_cost, as_json))
    if max_cost is not None:
        raise BadInput("--max-cost applies to checking a model.", "Name one with --model.")
    health = o.call(verbs.doctor.Doctor())
    if as_json:
        say_json(health)
    else:
        table([], [[(c.level, _LEVEL_STYLES[c.level]), c.check, c.detail] for c in health.checks])
    if not health.ok:
        raise typer.Exit(1)
