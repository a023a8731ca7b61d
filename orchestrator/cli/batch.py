"""The `segue batch` command runs a file of tasks, shows their progress and prints a summary."""

import hashlib
import re
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import msgpack
import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import Cell, note, report, say, say_json, status_cell, table
from orchestrator.cli.ticker import Ticker
from orchestrator.client import verbs
from orchestrator.display.batches import tally
from orchestrator.display.remedies import with_advice
from orchestrator.model.errors import BadInput
from orchestrator.model.labels import parsed
from orchestrator.model.text import one_line, usd


def batch(
    file: o.AgentFile,
    tasks: Annotated[
        Path,
        typer.Argument(
            metavar="TASKS",
            help="JSON, CSV, TSV or .xlsx, with `id`, `prompt`, optionally `cwd`, `check`, `timeout`.",
        ),
    ],
    concurrency: Annotated[int, typer.Option(metavar="N", help="How many tasks run at once.")] = 8,
    max_cost: o.MaxCost = None,
    sessions_per_actor: Annotated[
        int,
        typer.Option(metavar="N", help="Put this many tasks in each process. With 1, the engine decides."),
    ] = 1,
    requests_per_minute: Annotated[
        float | None, typer.Option(metavar="N", help="Rate limit for each endpoint, across all tasks.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Time limit for each task, such as 90 or 10m.")
    ] = None,
    until: o.Until = None,
    tries: o.Tries = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the failed tasks again, as new sessions.")
    ] = False,
    keep_done: Annotated[
        bool, typer.Option("--keep-done", help="Keep the tasks that another definition of the agent began.")
    ] = False,
    redo: Annotated[
        bool, typer.Option("--redo", help="Run those tasks again with this one, and any purged tasks.")
    ] = False,
    worktree: Annotated[bool, typer.Option("--worktree", help="Give each task a git worktree.")] = False,
    copy: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Copy these ignored files, such as .env, to each worktree."),
    ] = None,
    patches: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each task's changes here, as a patch.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Identify the batch by this name, not by the paths of its files.")
    ] = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="Start no more tasks, and interrupt the running ones.")
    ] = False,
    label: o.Labels = None,
    agent: o.AgentName = None,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    yolo: o.Yolo = False,
    sandbox: o.SandboxOption = None,
    env_file: o.EnvFiles = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Run a file of tasks, each as a session. Repeating the command runs only the unfinished ones."""
    from orchestrator.config import task_file

    o.load_env_files(env_file)
    if patches and not worktree:
        raise BadInput("--patches collects what tasks change in their worktrees. Add --worktree.")
    if copy and not worktree:
        raise BadInput("--copy puts files in worktrees. Add --worktree.")
    if patches and patches.exists() and not patches.is_dir():
        raise BadInput(f"{patches} is not a directory.")
    stream = verbs.batches.identify(file, tasks, name)
    if stop:
        done = o.call(verbs.batches.StopBatch(batch=stream))
        report(as_json, done, f"Tasks withdrawn: {done.withdrawn:,}. Interrupted: {done.interrupted:,}.")
        note("With --retry-failed in place of --stop, the same command runs them all.")
        return
    team, lines = o.read_team(file, model), task_file.read(tasks)
    if name is None and not tasks.is_file():
        raise BadInput(f"{tasks} is not a regular file, so its path cannot identify a batch. Add --name.")
    verb = verbs.batches.RunBatch(
        batch=stream,
        team=team,
        tasks=lines,
        file=tasks,
        name=name,
        labels=parsed(label or ()),
        agent=agent,
        cwd=cwd,
        concurrency=concurrency,
        sessions_per_actor=sessions_per_actor,
        max_cost=max_cost,
        requests_per_minute=requests_per_minute,
        timeout=None if timeout is None else task_file.seconds(timeout, "--timeout"),
        until=until,
        tries=tries,
        worktree=worktree,
        worktree_files=tuple(copy or ()),
        yolo=yolo,
        sandbox=sandbox,
        retry_failed=retry_failed,
        keep_done=keep_done,
        redo=redo,
        patches=patches is not None,
        detach=detach,
    )
    if patches:
        patches.mkdir(parents=True, exist_ok=True)
    ticker, files = Ticker(), dict[str, str]()

    def observe(update: "verbs.verb.Update") -> None:
        if isinstance(update, verbs.batch_status.BatchProgress):
            ticker(update)
        elif patches and isinstance(update, verbs.batches.TaskPatch):
            path = patches / patch_name(update.task)
            path.unlink(missing_ok=True)  # An existing file may be a link to a file elsewhere.
            path.write_bytes(update.patch)
            files[update.task] = str(path)
        else:
            o.show_notices(update)

    try:
        summary = o.call(verb, observe)
    except KeyboardInterrupt:
        note("\nThe batch keeps running. The same command watches it again, and --stop stops it.")
        raise typer.Exit(o.INTERRUPTED) from None
    finally:
        ticker.clear()
    if as_json:
        rows = [
            asdict(row) | {"reason": with_advice(row.reason, row.remedy), "patch": files.get(row.id)}
            for row in summary.tasks
        ]
        say_json(vars(summary) | {"tasks": rows})
    else:
        _print(summary, brief=detach)
    if patches:
        note(f"Patches written to {patches}: {len(files):,}.")
    if worktree and not (detach or as_json):
        note(f"`segue review {summary.batch}` shows what they changed, and `segue land` merges it.")
    if not detach:
        raise typer.Exit(_conclude(summary))


def _print(summary: "verbs.batch_status.BatchSummary", brief: bool) -> None:
    if not brief:
        rows: list[list[Cell]] = [
            [
                one_line(row.id, 40),
                row.session or "-",
                status_cell(row.status),
                usd(row.cost_usd),
                one_line(with_advice(one_line(row.reason, 160), row.remedy).replace("\n", " · "), 300),
            ]
            for row in summary.tasks
        ]
        table(("TASK", "SESSION", "STATUS", "COST", "REASON"), rows, {3})
    cap = f" of ${summary.max_cost:g}" if summary.max_cost else ""
    counts = tally(Counter(row.status for row in summary.tasks))
    say(f"{summary.name}: {counts}. Cost: {usd(summary.cost_usd)}{cap}.", "bold")


def _conclude(summary: "verbs.batch_status.BatchSummary") -> int:
    """Says what to do next, and returns the exit code."""
    statuses, needs = {row.status for row in summary.tasks}, {row.need for row in summary.tasks}
    if summary.max_cost and (unknown := summary.counted_usd - (summary.cost_usd or 0)) > 0.00005:
        note(f"A further {usd(unknown)} counts against the cap, for calls whose cost is not known.")
    if "failed" in statuses:
        note("--retry-failed runs the tasks that failed again.")
    if statuses <= {"done", "failed", "purged"}:
        outcomes = {row.outcome for row in summary.tasks}
        return 2 if "refused" in outcomes else int(outcomes != {"done"})
    if any(verbs.caps.stopped_by("max-cost", row.need, row.reason) for row in summary.tasks):
        note("The cap is reached. The same command with a higher --max-cost continues.", "yellow")
    elif "approval" in needs:
        note("Tasks wait for approval. See `segue approvals`, then run the same command again.", "yellow")
        note("To run them afresh without approvals, add --stop once, and then --retry-failed --yolo.")
    else:
        first = next(
            (f"{with_advice(row.reason, row.remedy)} " for row in summary.tasks if row.status == "waiting"),
            "",
        )
        note(f"{first}The same command continues the unfinished tasks.", "yellow")
    return 3


def patch_name(task: str) -> str:
    """Returns a safe file name that is distinct for each id, even on a case-insensitive file system."""
    plain = re.sub(r"[^a-z0-9_-]+", "_", task.lower()).lstrip("-")[:100]
    mark = hashlib.sha256(msgpack.packb(task, unicode_errors="surrogatepass")).hexdigest()[:12]
    return f"{plain}.patch" if plain == task else f"{plain or '_'}.{mark}.patch"
