"""The `segue schedule` commands add, list, fire, pause and remove schedules."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, report, say, say_json, status_cell, table
from orchestrator.client import verbs
from orchestrator.config.names import agent_path
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import age
from orchestrator.model.labels import parsed
from orchestrator.model.text import one_line

app = typer.Typer(no_args_is_help=True, help="Run agents at set times, or when a webhook is called.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


def _describe(it: "verbs.schedule_status.ScheduleStatus") -> None:
    does = f"writes to session {it.session}" if it.session else f"starts {it.agent}"
    does += f" on {it.tasks:,} tasks" * bool(it.tasks)
    caps = (f"${it.max_cost:g}" if it.max_cost else "", f"{it.max_tokens:,} tokens" if it.max_tokens else "")
    cap = " and ".join(filter(None, caps))
    say(f"{it.name}: {it.when}, {it.status}. {it.reason}".strip(), "bold")
    say(f"Each firing {does}, and may spend {cap}. Overlap: {it.overlap}.")
    if it.next:
        say("\n  ".join([f"Next ({it.tz}):", *it.next]))
    if it.webhook:
        say(
            f"Webhook: POST /v1/hooks/{it.name} on `segue serve`."
            + f" Requests that wait: {it.queued}." * bool(it.queued)
        )
    if it.secret:
        say(f"Secret: {it.secret}")


@app.command()
def add(
    name: Name,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="An agent file or `coder`. --session needs none.")
    ],
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="The task. `-` reads standard input.")
    ] = None,
    cron: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Fire at these times, such as '0 2 * * *'.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Fire at this interval, such as 10m.")
    ] = None,
    webhook: Annotated[
        bool, typer.Option("--webhook", help="Fire on a signed request to the server.")
    ] = False,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone, if not this machine's.")
    ] = None,
    session: Annotated[
        str | None,
        typer.Option("--session", metavar="SESSION", help="Write to this session, and start none."),
    ] = None,
    overlap: Annotated[
        Literal["skip", "queue", "replace", "allow"] | None,
        typer.Option(
            case_sensitive=False,
            help="If the last firing still runs. By default skip, or with a webhook queue.",
        ),
    ] = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", help="The most that one firing may spend, if not 5.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="The same in tokens, for a model with no price.")
    ] = None,
    secret_env: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The server's variable with the webhook's secret. By default one is made."
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a schedule of this name.")] = False,
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start a batch of these tasks, in place of a prompt.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="How many of the tasks run at once.")
    ] = None,
    worktree: Annotated[bool, typer.Option("--worktree", help="Give each task a git worktree.")] = False,
    agent: o.AgentName = None,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    yolo: o.Yolo = False,
    sandbox: o.SandboxOption = None,
    until: o.Until = None,
    tries: o.Tries = None,
    attach: o.Attached = None,
    title: Annotated[str | None, typer.Option(help="What its sessions' titles begin with.")] = None,
    label: o.Labels = None,
    env_file: o.EnvFiles = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Add a schedule, and show its next five times."""
    from orchestrator.client.schedule_requests import work_of
    from orchestrator.config import task_file

    o.load_env_files(env_file)
    if has_no_file := session is not None and prompt is None:
        prompt = file
        if Path(file).suffix in (".yaml", ".yml") and " " not in file:
            raise BadInput("Give a prompt.")
    work = work_of(
        None if has_no_file else o.read_team(agent_path(file), model),
        prompt and o.text_or_input(prompt),
        session=session,
        tasks=(tasks, task_file.read(tasks)) if tasks else None,
        concurrency=concurrency,
        worktree=worktree,
        agent=agent,
        cwd=cwd,
        yolo=yolo,
        sandbox=sandbox,
        until=until,
        tries=tries,
        attachments=o.attachments(attach),
        title=title,
        labels=parsed(label or ()),
    )
    verb = verbs.scheduling.AddSchedule(
        name=name,
        cron=cron,
        every=age(every),
        tz=verbs.timings.local_zone() if tz is None else tz,
        webhook=webhook,
        secret_env=secret_env,
        overlap=overlap,
        max_cost=max_cost,
        max_tokens=max_tokens,
        replace=replace,
        **work,
    )
    added = o.call(verb)
    say_json(added) if as_json else _describe(added)
    if not (as_json or o.transport().remote):
        note("It fires while the engine runs. `segue service install` keeps that up across restarts.")


@app.command()
def ls(as_json: o.JsonFlag = False) -> None:
    """List the schedules."""
    found = o.call(verbs.schedule_status.ListSchedules())
    if as_json:
        say_json(found)
        return
    rows = [
        [
            it.name,
            status_cell(it.status),
            it.when,
            next(iter(it.next), "-"),
            "running" if it.running else it.last or "-",
            one_line(it.prompt, 40) or f"{it.tasks:,} tasks",
        ]
        for it in found
    ]
    table(
        ("NAME", "STATUS", "WHEN", "NEXT", "LAST", "PROMPT"),
        rows,
        empty="There are no schedules. `segue schedule add` makes one.",
    )


@app.command()
def show(
    name: Name,
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="List every firing, not the last 50.")
    ] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Show a schedule, its next times and its history."""
    found = o.call(verbs.schedule_status.ReadSchedule(name=name, limit=None if everything else 50))
    if as_json:
        say_json(found)
        return
    _describe(found)
    say(f"Prompt: {one_line(found.prompt, 400)}\n" if found.prompt else "")
    rows = [
        [it.at, it.source, status_cell(it.outcome), it.session or it.batch or "-", one_line(it.reason, 160)]
        for it in found.firings
    ]
    table(("AT", "BY", "OUTCOME", "SESSION", "REASON"), rows, empty="It has not fired yet.")


@app.command()
def run(name: Name, env_file: o.EnvFiles = None, as_json: o.JsonFlag = False) -> None:
    """Fire a schedule now, and print its session. Exits 3 if that was skipped."""
    o.load_env_files(env_file)
    fired = o.call(verbs.scheduling.RunSchedule(name=name))
    report(
        as_json,
        fired,
        fired.session or fired.batch or f"{fired.outcome.capitalize()}. {fired.reason}".strip(),
    )
    raise typer.Exit(3 if fired.outcome == "skipped" else 0)


@app.command()
def pause(name: Name, as_json: o.JsonFlag = False) -> None:
    """Stop a schedule from firing. A firing that runs goes on."""
    paused = o.call(verbs.scheduling.PauseSchedule(name=name))
    report(as_json, paused, f"Paused {paused.name}.")


@app.command()
def resume(
    name: Name,
    use_my_keys: Annotated[
        bool, typer.Option("--use-my-keys", help="Fire with this shell's keys from now on.")
    ] = False,
    env_file: o.EnvFiles = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Let a schedule fire again, from its next time on."""
    o.load_env_files(env_file)
    resumed = o.call(verbs.scheduling.ResumeSchedule(name=name, use_my_keys=use_my_keys))
    say_json(resumed) if as_json else _describe(resumed)


@app.command()
def rm(name: Name, as_json: o.JsonFlag = False) -> None:
    """Remove a schedule. Its sessions stay."""
    o.call(verbs.scheduling.RemoveSchedule(name=name))
    report(as_json, {"name": name, "removed": True}, f"Removed {name}.")
