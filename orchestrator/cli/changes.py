"""These commands show an agent's changes to files (`diff`) and undo them (`rewind`)."""

import os
import sys
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, print_passages, report, say, say_json, table, warn
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput, Remedy, SegueError


def diff(
    session: o.Session,
    since: Annotated[int, typer.Option(metavar="SEQ", min=0, help="Only changes after this event.")] = 0,
    stat: Annotated[bool, typer.Option("--stat", help="Show how much each file changed.")] = False,
    overwritten: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Show instead an edit to this file that a command or job overwrote."
        ),
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Show what a session and its sub-agents changed, as a patch for `git apply`."""
    from orchestrator.display.diffs import patch_lines

    if overwritten is None:
        found = o.call(verbs.changes.ReadDiff(session=session, since=since, stat=stat))
    elif since or stat:
        raise BadInput("--overwritten takes neither --since nor --stat.")
    else:
        found = o.call(verbs.overwritten.ReadOverwritten(session=session, path=overwritten, here=os.getcwd()))
    if as_json:
        say_json(found.model_dump(mode="json", exclude={"patch"}))
    elif sys.stdout.isatty():
        print_passages(patch_lines(found.patch.decode(errors="replace")))
    else:
        sys.stdout.buffer.write(found.patch)
    for line in found.not_covered if as_json else found.notes:
        note(line)


def rewind(
    session: o.Session,
    turns: Annotated[int | None, typer.Option(metavar="N", min=1, help="Undo N turns.")] = None,
    to: Annotated[int | None, typer.Option(metavar="SEQ", help="Undo everything after this event.")] = None,
    files_only: Annotated[bool, typer.Option("--files-only", help="Keep the conversation.")] = False,
    conversation_only: Annotated[bool, typer.Option("--conversation-only", help="Keep the files.")] = False,
    dry_run: o.DryRun = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Do not restore this file or folder. `.git` keeps the branches. Repeatable.",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask about files that you may have edited.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite your conflicting edits.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the last rewind.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Undo the last turn, or several: the changes to files and branches, and the conversation.

    Edits that you made between the agent's commands are kept. Edits that you made while a command ran look
    like the agent's, so on a terminal those files are listed and you are asked first.
    """
    from orchestrator.display.changes import rewind_lines, rewind_warning

    verb = verbs.rewinds.Rewind(
        session=session,
        turns=turns,
        to=to,
        files=not conversation_only,
        conversation=not files_only,
        dry_run=dry_run,
        force=force,
        undo=undo,
        keep=tuple(keep or ()),
        here=os.getcwd() if keep else "",
    )
    if o.interactive() and not (yes or dry_run or undo):
        preview = o.call(verb.model_copy(update={"dry_run": True}))
        if lines := rewind_warning(preview, force):
            repository = ", and `--keep .git` the repository" if preview.git else ""
            note("\n".join([*lines, f"`--keep PATH` leaves one as it is{repository}."]))
            typer.confirm("Undo all of this?", abort=True, err=True)
    done = o.call(verb)
    report(as_json, done, "\n".join(rewind_lines(done, dry_run, undo)))
    warn(done.not_covered)
    if done.left:
        raise SegueError(f"These could not be restored, or changed again meanwhile: {', '.join(done.left)}.")
    if done.collisions and not force:
        raise SegueError(
            f"Later edits conflict with this: {', '.join(done.collisions)}.", Remedy("force_rewind")
        )


def why_file(session: str, path: str, as_json: bool) -> None:
    from orchestrator.display.changes import story_rows

    story = o.call(verbs.changes.ExplainFile(session=session, path=path, here=os.getcwd()))
    if as_json:
        say_json(story)
    elif story.calls:
        table(["EVENT", "CHANGE", "CALL"], story_rows(story))
    else:
        say(f"No recorded call changed {story.path}.")
        for line in story.not_covered:
            note(line)
