"""This module words reviews and landings, for the commands, chat and the console."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from orchestrator.model.text import one_line

if TYPE_CHECKING:
    from orchestrator.verbs.files.landing import LandingReport
    from orchestrator.verbs.files.review import ReviewedPiece


def size(piece: "ReviewedPiece") -> str:
    files = piece.files
    added, removed = sum(it.added for it in files), sum(it.removed for it in files)
    return f"{len(files):,} file{'s' * (len(files) > 1)} +{added:,} -{removed:,}" if files else "-"


def standing(piece: "ReviewedPiece") -> str:
    return piece.landing or piece.verdict or piece.status


def remarks(piece: "ReviewedPiece") -> str:
    """Says what deserves a look."""
    overlaps = [f"overlaps {one_line(', '.join(piece.overlaps), 60)}"] if piece.overlaps else []
    ignored = [f"ignored by git: {one_line(', '.join(piece.ignored), 60)}"] if piece.ignored else []
    flags = [flag.replace("_", " ").replace("on q", "on a q") for flag in piece.flags]
    return "; ".join([*flags, *overlaps, *ignored])


def landing_lines(done: "LandingReport", dry_run: bool) -> Iterator[tuple[str, Literal["", "dim", "yellow"]]]:
    """Yields each line with its style."""
    for word, ids in (
        ("would land" if dry_run else "landed", done.landed),
        ("would undo" if dry_run else "undone", done.undone),
    ):
        yield from ((f"{word:<10} {one_line(id, 60)}{' (earlier)' * (id in done.earlier)}", "") for id in ids)
    yield from ((f"{'skipped':<10} {one_line(it.id, 60)}: {it.reason}", "dim") for it in done.skipped)
    for each in done.held:
        reason = each.reason.strip().replace("\n", f"\n{'':<13}")
        yield f"{'held':<10} {one_line(each.id, 60)}: {reason}", "yellow"
