"""These commands copy context between sessions: `fork`, `merge` and `transfer`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, say, say_json, warn
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput

_Source = Annotated[str, typer.Argument(metavar="SOURCE", help="The session to copy context from.")]


def fork(
    session: o.Session,
    at: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Start after this event of `segue log`, not the latest.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="A name for the new session.")] = None,
    worktree: Annotated[
        bool, typer.Option("--worktree", help="Give it its own worktree, with the files as they were then.")
    ] = False,
    agent_file: Annotated[Path | None, o.agent_option("Give it this agent in place of its own.")] = None,
    model: Annotated[str | None, typer.Option(metavar="REF", help="Give its agent this model.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the turn that was open there, and add no message.")
    ] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Copy a session, as it is now or at an earlier event, and print the new id."""
    team = o.read_team(agent_file) if agent_file else None
    copy = o.call(
        verbs.forks.Fork(
            session=session, at=at, title=title, worktree=worktree, team=team, model=model, resume=resume
        )
    )
    cwd = o.call(verbs.listing.FindSession(session=copy)).cwd
    if as_json:
        say_json({"session": copy, "cwd": cwd})
        return
    say(copy)
    if worktree:
        note(f"It works in {cwd}")
    if resume:
        note(f"It is running. `segue wait {copy}` follows it.")


def merge(
    source: _Source,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="The session whose agent continues.")],
    clean: Annotated[bool, typer.Option("--clean", help="Remove repeats and verbose output.")] = False,
    dry_run: o.DryRun = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Create a session, in a new tab, with both histories. The originals are unchanged."""
    moved = o.call(verbs.moves.Merge(session=source, target=target, clean=clean, dry_run=dry_run))
    _print_move(moved, "Would merge" if dry_run else f"Merged into the new session {moved.session}", as_json)


def transfer(
    source: _Source,
    to: Annotated[
        str, typer.Option(metavar="TARGET", help="A session, `FILE[:AGENT]`, `claude-code` or `codex`.")
    ],
    verbatim: Annotated[bool, typer.Option("--verbatim", help="Keep repeats and verbose output.")] = False,
    budget: Annotated[
        int | None, typer.Option(metavar="TOKENS", min=1, help="Compact the copied context to this size.")
    ] = None,
    cwd: o.Directory = None,
    model: o.ModelsOption = None,
    dry_run: o.DryRun = False,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Copy a session's context to another session, an agent, Claude Code or Codex. No model is called."""
    from orchestrator.client.files import agent_file
    from orchestrator.transcripts.native import FORMATS as NATIVE

    how: dict[str, Any] = {"session": source, "clean": not verbatim, "budget": budget, "dry_run": dry_run}
    tool, file = to.strip().lower(), agent_file(to)
    if not file and (transport := o.transport()).remote:
        from orchestrator.verbs.agents.served import ListServed

        file = next(((Path(it.name), None) for it in transport.call(ListServed()) if it.name == to), None)
    if model and (tool in NATIVE or not file):
        raise BadInput("--model changes a model of an agent file. Name one with --to FILE.")
    if tool in NATIVE:
        moved = o.call(verbs.moves.TransferToNative(format=tool, cwd=cwd, **how))
        done = f"Wrote {moved.path}"
    elif file:
        team = o.read_team(file[0], model)
        moved = o.call(verbs.moves.TransferToAgent(team=team, agent=file[1], cwd=cwd, **how))
        done = f"Transferred to the new session {moved.session}"
    elif cwd:
        raise BadInput("--cwd is for a new session. Move this one with `segue wait SESSION --cwd DIR`.")
    else:
        moved = o.call(verbs.moves.TransferToSession(target=to, detach=detach, **how))
        done = f"{'Queued for' if moved.queued else 'Transferred to'} session {moved.session}"
    _print_move(moved, "Would transfer" if dry_run else done, as_json)


def _print_move(moved: "verbs.moves.MoveResult", what: str, as_json: bool) -> None:
    warn(moved.warnings)
    if as_json:
        say_json(moved)
        return
    say(f"{what}: {moved.tokens_before:,} tokens before, {moved.tokens_after:,} after.")
    if moved.cleaned:
        say(f"Cleaned: {moved.cleaned}.")
    if moved.losses:
        say("\n  ".join(["Changed or left out:", *moved.losses]))
    if moved.resume:
        say("Continue with:")
        say(f"  {moved.resume}", "bold")
