"""This module formats the results of a rewind, and the history of a changed file."""

from orchestrator.model.text import one_line
from orchestrator.verbs.files.changes import FileHistory
from orchestrator.verbs.files.rewind_report import RewindReport

RESTORED = {"added": "restore", "modified": "revert", "deleted": "remove"}


def rewind_lines(done: RewindReport, dry_run: bool = False, undo: bool = False) -> list[str]:
    files = f"{len(done.files):,} file{'s' * (len(done.files) != 1)}"
    what = f"the conversation and {files}" if done.conversation else files
    if undo:
        last = f"{'Would undo' if dry_run else 'Undid'} the last rewind: {what}."
    else:
        last = f"{'Would take' if dry_run else 'Took'} {what} back to event {done.to}."
    notes = dict.fromkeys(done.collisions, "  (overwrites later edits)")
    lines = [f"{RESTORED[f.change]:7} {f.path}{notes.get(f.path, '')}" for f in done.files]
    return [*lines, *(f"{'git':7} {line}" for line in done.git), last]


def rewind_warning(preview: RewindReport, force: bool = False) -> list[str]:
    """Returns the lines to show before a rewind that may undo the user's own edits, or else nothing."""
    if (preview.collisions and not force) or not preview.unsure:
        return []
    unsure = set(preview.unsure)
    lines = {f.path: f"  {RESTORED[f.change]:7} {f.path}" for f in preview.files}
    sure = [line for path, line in lines.items() if path not in unsure]
    return [
        *(["The agent's file tools changed these:", *sure] if sure else []),
        *preview.not_covered,
        "A command was running when these changed, so they may hold work of your own:",
        *(line for path, line in lines.items() if path in unsure),
        *(f"  {'git':7} {line}" for line in preview.git),
    ]


def story_rows(story: FileHistory) -> list[list[str]]:
    return [
        [
            f"{call.session}:{call.seq}",
            f"{call.change}, taken back" if call.taken_back else call.change,
            one_line(f"{call.tool} {call.arguments}", 100),
        ]
        for call in story.calls
    ]
