"""These commands show parallel work (`review`) and merge it into its directory (`land`)."""

import shlex
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import Cell, note, print_passages, say, say_json, table, warn
from orchestrator.client import verbs
from orchestrator.display.landing import landing_lines, remarks, size, standing
from orchestrator.model.text import one_line, usd

Target = Annotated[str, typer.Argument(metavar="SESSION|BATCH", help="An id, a name or a prefix of one.")]
_CHOICES = "[a]ccept, [r]eject, [s]end back, [n]ext or [q]uit"
_DIFF_LINES = 400


def review(
    target: Target,
    only: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this piece. Repeatable.")] = None,
    patch: Annotated[bool, typer.Option("--patch", help="Print the pieces' diffs, and ask nothing.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Show what each task or worker changed, and what deserves a look. On a terminal, step through them."""
    stepping = o.interactive() and sys.stdout.isatty() and not (as_json or patch)
    found = o.call(verbs.review.ReadReview(target=target, only=tuple(only or ()), patches=stepping or patch))
    if as_json:
        say_json({"tasks": [asdict(piece) for piece in found.tasks]})
        return
    if patch:
        for piece in found.tasks:
            _show(piece, found.patches[piece.id], whole=True)
        return
    rows: list[list[Cell]] = [
        [
            one_line(it.id, 30),
            standing(it),
            size(it),
            usd(it.cost_usd),
            (remarks(it), "yellow") if remarks(it) else "-",
            one_line(it.reply or it.reason, 200),
        ]
        for it in found.tasks
    ]
    table(("TASK", "STATUS", "CHANGES", "COST", "LOOK AT", "LAST REPLY"), rows, {3})
    waiting = [
        it for it in found.tasks if it.worktree and it.status in ("done", "failed") and it.landing != "landed"
    ]
    if stepping and waiting:
        _step_through(target, waiting, found.patches)
    elif any(piece.files for piece in waiting):
        note(f"--patch shows the diffs, and `segue land {shlex.quote(target)}` merges them.")


def _show(piece: "verbs.review.ReviewedPiece", patch: bytes, whole: bool) -> None:
    from orchestrator.display.diffs import patch_lines

    say(f"\n{one_line(piece.id, 60)}  {standing(piece)}  {size(piece)}  {usd(piece.cost_usd)}", "bold")
    for text in filter(None, (remarks(piece), piece.reason)):
        say(text, "yellow")
    say(piece.reply.strip())
    lines = list(patch_lines(patch.decode(errors="replace")))
    print_passages(lines if whole else lines[:_DIFF_LINES])
    if not whole and len(lines) > _DIFF_LINES:
        note(f"{len(lines) - _DIFF_LINES:,} more lines. Type `d` for the whole diff.")


def _step_through(target: str, pieces: list["verbs.review.ReviewedPiece"], patches: dict[str, bytes]) -> None:
    accepted = []
    for number, piece in enumerate(pieces, 1):
        assert piece.session
        _show(piece, patches[piece.id], whole=False)
        question = f"({number}/{len(pieces)}) {_CHOICES}"
        while (choice := typer.prompt(question, default="n").strip().lower()[:1]) not in set("arsnq"):
            if choice == "d":
                _show(piece, patches[piece.id], whole=True)
        if choice == "q":
            break
        if choice == "s":
            o.call(verbs.sessions.Send(session=piece.session, text=typer.prompt("Your comment"), detach=True))
            note("Sent back. Review it again when it has finished.")
        elif choice != "n":
            o.call(
                verbs.review.GiveVerdict(
                    session=piece.session, verdict="accepted" if choice == "a" else "rejected"
                )
            )
            accepted += [piece.id] if choice == "a" else []
    if accepted and typer.confirm(f"Land the {len(accepted):,} that you accepted?", default=True):
        land(target, accepted)


def land(
    target: Target,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Only this piece, even if it failed or was rejected. Repeatable."),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Must pass on each merged result. By default, the tasks' checks."
        ),
    ] = None,
    branch: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Commit each piece there, and leave your files alone.", show_default=False
        ),
    ] = "",
    resolve: Annotated[
        bool,
        typer.Option("--resolve", help="Send what conflicts or fails back to its agent, on the new base."),
    ] = False,
    dry_run: o.DryRun = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what has landed.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Merge finished work from worktrees into its directory, one piece at a time. Your own edits are kept.

    What conflicts, or fails the check once it is merged, is held, and the exit code is then 1.
    """

    def observe(update: "verbs.verb.Update") -> None:
        if not isinstance(update, verbs.landing.LandingBegan):
            o.show_notices(update)
        elif sys.stderr.isatty():
            note(f"{'Resolving' if update.sent_back else 'Merging'} {one_line(update.id, 60)}…")

    how: dict[str, Any] = {"resolve": resolve, "dry_run": dry_run, "undo": undo}
    verb = verbs.landing.Land(target=target, only=tuple(only or ()), check=check, branch=branch, **how)
    try:
        done = o.call(verb, observe)
    except KeyboardInterrupt:
        note("\nThe piece in hand lands or is held, whole. The same command goes on with the rest.")
        raise typer.Exit(o.INTERRUPTED) from None
    if as_json:
        say_json(asdict(done))
    else:
        for line in landing_lines(done, dry_run):
            say(*line)
    warn(done.notes)
    raise typer.Exit(int(bool(done.held)))
