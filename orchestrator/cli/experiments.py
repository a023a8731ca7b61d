"""The commands `eval`, `whatif` and `bisect` run trials, show their progress and print what they found."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, table, warn
from orchestrator.cli.ticker import Ticker
from orchestrator.client import verbs
from orchestrator.config.names import agent_path
from orchestrator.model.errors import BadInput
from orchestrator.model.labels import parsed

if TYPE_CHECKING:
    from orchestrator.transport.protocol import Verb

R = TypeVar("R", bound="verbs.reports.Report")
_CHECK = "A shell command that exits 0 if the work is right. $SEGUE_REPLY has the agent's reply."
Check = Annotated[str, typer.Option(metavar="COMMAND", help=_CHECK)]
Graders = Annotated[
    list[Path] | None,
    typer.Option(
        "--grader", metavar="PATH", help="Hide this from the agent, as part of the check. Repeatable."
    ),
]
Editable = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="Let the agent change this, though it looks like a test. Repeatable."),
]
Live = Annotated[
    list[str] | None,
    typer.Option(metavar="TOOL", help="Let this tool reach outside. Also `network` or `hooks`. Repeatable."),
]
Concurrency = Annotated[int, typer.Option(metavar="N", help="How many trials run at once.")]
MaxCost = Annotated[
    float | None, typer.Option(metavar="USD", help="Pause before spending more. Default: 25.")
]
Timeout = Annotated[str | None, typer.Option(metavar="TIME", help="Time limit for each trial, such as 10m.")]
Name = Annotated[str | None, typer.Option(help="Identify it by this name.")]
Sandbox = Annotated[bool, typer.Option("--sandbox/--no-sandbox", help="Confine the trials and the checks.")]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Run the trials again that ended in errors.")
]
Redo = Annotated[bool, typer.Option("--redo", help="Run every trial again.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show the estimate.")]
Stop = Annotated[bool, typer.Option("--stop", help="Start no more trials, and interrupt the running ones.")]
_SHARED = (
    *("name", "check", "sandbox", "concurrency", "max_cost", "retry_failed", "redo", "dry_run", "stop"),
    *("detach", "sessions_per_actor", "requests_per_minute", "graders", "editable", "live"),
)


def eval_(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", parser=agent_path, help="Agent files. The first is the baseline."),
    ],
    tasks: Annotated[
        Path | None,
        typer.Option(
            "--tasks", metavar="TASKS", help="As for `batch`, with `check`, `expected` or `rubric`."
        ),
    ] = None,
    from_label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="In place of TASKS, play the sessions with this label again."),
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", help="How often each agent tries each task.")] = 1,
    check: Annotated[
        str | None,
        typer.Option("--check", "--until", metavar="COMMAND", help=f"For tasks without one. {_CHECK}"),
    ] = None,
    rubric: Annotated[str | None, typer.Option(metavar="TEXT", help="For tasks without one.")] = None,
    judge: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="The model that grades by rubrics. Default: the baseline's."),
    ] = None,
    graders: Graders = None,
    editable: Editable = None,
    live: Live = None,
    name: Name = None,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    sessions_per_actor: Annotated[
        int,
        typer.Option(metavar="N", help="Put this many trials in each process. With 1, the engine decides."),
    ] = 1,
    requests_per_minute: Annotated[
        float | None, typer.Option(metavar="N", help="Rate limit for each endpoint.")
    ] = None,
    timeout: Timeout = None,
    retry_failed: RetryFailed = False,
    redo: Redo = False,
    dry_run: DryRun = False,
    stop: Stop = False,
    label: o.Labels = None,
    agent: o.AgentName = None,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    implied: Annotated[
        bool, typer.Option("--yolo", "--worktree", help="Trials never ask, and always have a copy.")
    ] = False,
    sandbox: Sandbox = True,
    env_file: o.EnvFiles = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Run and grade tasks with each agent, and compare. Exits 1 if one is worse than the first."""
    shared = _shared(locals())
    from orchestrator.config import task_file

    o.load_env_files(env_file)
    if bool(tasks) == bool(from_label):
        raise BadInput("Give either --tasks or --from-label.")
    stems = [it.stem for it in files]
    contenders = [
        verbs.evaluating.Contender(
            name=it.stem if stems.count(it.stem) == 1 else str(it), team=o.read_team(it, model)
        )
        for it in files
    ]
    verb = verbs.evaluating.Evaluate(
        contenders=contenders,
        tasks=task_file.read(tasks, graded=True) if tasks else (),
        file=tasks or Path("tasks"),
        from_labels=parsed(from_label or ()),
        rubric=rubric,
        judge=judge,
        repeats=repeats,
        labels=parsed(label or ()),
        agent=agent,
        cwd=cwd,
        **shared,
    )
    _conclude_evaluation(_run(verb), verb, as_json)


def whatif(
    session: o.Session,
    check: Check,
    at: Annotated[
        int | None,
        typer.Option(
            metavar="SEQ", help="Run on after this event. Default: the one that changes, or the start."
        ),
    ] = None,
    agent_file: Annotated[Path | None, o.agent_option("The change is this agent.")] = None,
    model: Annotated[str | None, typer.Option(metavar="REF", help="The change is this model.")] = None,
    pin: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="The change is this pin. Repeatable.")
    ] = None,
    result: Annotated[
        tuple[int, str] | None,
        typer.Option(metavar="SEQ TEXT", help="The change is this in place of a tool's result."),
    ] = None,
    without: Annotated[
        list[int] | None,
        typer.Option(
            metavar="SEQ", help="Leave out this message, or keep what this trim or compaction removed."
        ),
    ] = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", help="How many trials with the change, and as many without.")
    ] = 10,
    graders: Graders = None,
    editable: Editable = None,
    live: Live = None,
    name: Name = None,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    timeout: Timeout = None,
    retry_failed: RetryFailed = False,
    redo: Redo = False,
    dry_run: DryRun = False,
    stop: Stop = False,
    sandbox: Sandbox = True,
    env_file: o.EnvFiles = None,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Run a session on from an event, with and without a change. Exits 1 if the change is worse."""
    shared = _shared(locals())
    o.load_env_files(env_file)
    verb = verbs.what_if.WhatIf(
        session=session,
        at=at,
        repeats=repeats,
        team=o.read_team(agent_file) if agent_file else None,
        model=model,
        pins=pin or [],
        results={result[0]: o.text_or_input(result[1])} if result else {},
        without=without or [],
        **shared,
    )
    _conclude_evaluation(_run(verb), verb, as_json)


def bisect(
    session: o.Session,
    check: Check,
    max_trials: Annotated[int, typer.Option(metavar="N", help="Give up after this many trials.")] = 80,
    graders: Graders = None,
    editable: Editable = None,
    live: Live = None,
    name: Name = None,
    concurrency: Concurrency = 4,
    max_cost: MaxCost = None,
    timeout: Timeout = None,
    retry_failed: RetryFailed = False,
    redo: Redo = False,
    dry_run: DryRun = False,
    stop: Stop = False,
    sandbox: Sandbox = True,
    env_file: o.EnvFiles = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Find where a failed run was lost, by running it on from chosen points."""
    shared = _shared(locals())
    o.load_env_files(env_file)
    found = _run(verbs.bisecting.Bisect(session=session, max_trials=max_trials, **shared))
    if as_json:
        say_json(found)
    elif not (dry_run or stop):
        _show_bisection(found, session)
    _conclude(found, stop, worse=False)


def _show_bisection(found: "verbs.bisecting.Bisected", session: str) -> None:
    from orchestrator.display import experiments as words

    for line in words.bisection(found, session):
        say(line)


def _show_evaluation(found: "verbs.reports.Evaluation") -> None:
    from orchestrator.display import experiments as words

    heading = words.heading(found)
    table(heading, [[*words.row(found, it)] for it in found.variants], set(range(1, len(heading))))
    for each in found.comparisons:
        for number, line in enumerate(words.comparison(each, found.variants[0].name)):
            say(line, "" if number else "bold")


def _shared(given: dict[str, Any]) -> dict[str, Any]:
    from orchestrator.config import task_file

    found = {name: given[name] for name in _SHARED if given.get(name) is not None}
    return found | {"timeout": given["timeout"] and task_file.seconds(given["timeout"], "--timeout")}


def _run(verb: "Verb[R]") -> R:
    ticker = Ticker()

    def observe(update: "verbs.verb.Update") -> None:
        if isinstance(update, verbs.batch_status.BatchProgress):
            ticker(update.model_copy(update={"ended": []}))
        elif isinstance(update, verbs.grading.Grading):
            ticker.show(f"Checking, {update.done:,} of {update.total:,}")
        elif isinstance(update, verbs.verb.Notice):
            ticker.clear()
            o.show_notices(update)

    try:
        return o.call(verb, observe)
    except KeyboardInterrupt:
        note("\nThe trials keep running. The same command goes on from there, and --stop stops them.")
        raise typer.Exit(o.INTERRUPTED) from None
    finally:
        ticker.clear()


def _conclude_evaluation(
    found: "verbs.reports.Evaluation", verb: "verbs.options.Experiment", as_json: bool
) -> None:
    if as_json:
        say_json(found)
    elif found.trials and not verb.detach:
        _show_evaluation(found)
    if verb.detach:
        note("The trials are running. The same command without --detach waits for them, and grades them.")
    else:
        _conclude(found, verb.stop, any(it.verdict == "worse" for it in found.comparisons))


def _conclude(found: "verbs.reports.Report", stopped: bool, worse: bool) -> None:
    from orchestrator.display import experiments as words

    advice = "Stopped. With --retry-failed in place of --stop, it goes on." * stopped
    warn(filter(None, [*words.set_apart(found.trials), found.held_up, advice]))
    graded = Counter(it.variant for it in found.trials if it.graded)
    ungraded = any(
        2 * graded[name] < count for name, count in Counter(it.variant for it in found.trials).items()
    )
    raise typer.Exit(3 if found.held_up else 1 if worse or ungraded else 0)
