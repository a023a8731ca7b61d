"""These commands compact a session's context, and pin text that compaction must keep."""

from typing import Annotated, Any

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, report, say, say_json
from orchestrator.client import verbs
from orchestrator.display import json_output
from orchestrator.model.errors import BadInput
from orchestrator.model.text import one_line, usd

_NAMES_SHOWN = 12


def compact(
    session: o.Session,
    dry_run: o.DryRun = False,
    instructions: Annotated[str, typer.Option(metavar="TEXT", help="What the summary should focus on.")] = "",
    budget: Annotated[
        int | None, typer.Option(min=1, metavar="TOKENS", help="The maximum size of the compacted context.")
    ] = None,
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Extract a summary by code. Needs no key.")
    ] = False,
    new_tab: Annotated[bool, typer.Option("--new-tab", help="Compact into a new session.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Compact even a short conversation.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the latest compaction or trim.")] = False,
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Replace a session's older context with a summary, and report what was kept and lost."""
    if undo and (dry_run or instructions or budget or no_model or new_tab or detach):
        raise BadInput("--undo takes no other option.")
    if no_model and instructions:
        raise BadInput("--instructions steers a model's summary, and --no-model asks for none. Drop one.")
    if detach and (dry_run or new_tab):
        raise BadInput("--detach cannot be used with --dry-run or --new-tab.")
    how: dict[str, Any] = {
        "use_model": not no_model,
        "instructions": instructions,
        "budget": budget,
        "force": force,
    }
    if detach:
        name = o.call(verbs.compaction.QueueCompaction(session=session, **how))
        report(as_json, {"session": name, "queued": True}, f"Queued for {name}.")
        return
    if undo:
        done = o.call(verbs.compaction.UndoCompaction(session=session))
    elif dry_run:
        done = o.call(verbs.compaction.PreviewCompaction(session=session, **how))
    else:
        done = _watch(verbs.compaction.Compact(session=session, new_tab=new_tab, **how))
    if as_json:
        say_json(json_output.compacted(done, dry_run))
    else:
        _print_receipt(done, "Restored" if undo else "Would compact" if dry_run else "Compacted")


def _watch(verb: "verbs.compaction.Compact") -> "verbs.compaction.Compacted":
    """Ctrl-C interrupts the compaction, unless that would end a turn too."""
    from orchestrator.cli.turns import show_stages

    info = o.call(verbs.listing.FindSession(session=verb.session))
    compacted = info.session

    def observe(update: "verbs.verb.Update") -> None:
        nonlocal compacted
        if verb.new_tab and isinstance(update, verbs.follow.Happened):
            compacted = update.session
        show_stages(update)

    try:
        return o.call(verb, observe)
    except KeyboardInterrupt:
        if info.status in ("running", "waiting") and compacted == info.session:
            note(f"\nThe compaction goes on. `segue interrupt {compacted}` stops it, and any turn.")
        else:
            o.call(verbs.control.Interrupt(session=compacted))
            note("\nInterrupted.")
        raise typer.Exit(o.INTERRUPTED) from None


def _print_receipt(done: "verbs.compaction.Compacted", verb: str) -> None:
    say(f"{verb} {done.session}: {done.tokens_before:,} → {done.tokens_after:,} tokens", "bold")
    if (receipt := done.receipt) is None:
        return
    if receipt.method == "model":
        paid = "" if done.seq is None else f", {usd(done.cost_usd)}"
        say(f"  Summary: {receipt.chunks} chunk(s), {receipt.passes} consolidation pass(es){paid}")
    else:
        say("  Summary: extracted by code, with no model")
    kept = ", ".join(f"{name.replace('_', ' ')} {number}" for name, number in receipt.kept.items() if number)
    say(f"  Kept verbatim: {kept or 'nothing'}")
    for title, rules in (
        (f"Standing instructions (`segue unpin {done.session} TEXT` drops one)", receipt.rules),
        ("Of those, no room this time for", receipt.rules_left_out),
        ("Lifted by your later messages", receipt.rules_lifted),
    ):
        if rules:
            say("\n".join([f"  {title}:", *(f"    {one_line(rule, 300)}" for rule in rules)]))
    say(f"  Names that {'would leave' if done.seq is None else 'left'} the context: {receipt.lost_total:,}")
    for kind, names in (("paths", receipt.lost_paths), ("identifiers", receipt.lost_identifiers)):
        if names:
            say(f"    {kind}: {', '.join(names[:_NAMES_SHOWN])}{', …' * (len(names) > _NAMES_SHOWN)}")
    if done.tokens_after >= done.tokens_before:
        say("  This conversation is too short for compaction to save space.")
    if done.seq is not None:
        say(
            f"The agent can recall the originals. `segue compact {done.session} --undo` restores them.", "dim"
        )


def pin(
    session: o.Session,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A rule or fact. `-` reads standard input.")],
    detach: o.Detach = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Add text that every compaction keeps word for word."""
    name = o.call(verbs.compaction.Pin(session=session, text=o.text_or_input(text), detach=detach))
    report(as_json, {"session": name, "queued": detach}, "Queued." if detach else "Pinned.")


def unpin(
    session: o.Session,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="Its text, or a part of that.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove every pin.")] = False,
    as_json: o.JsonFlag = False,
) -> None:
    """Remove a pin or a standing instruction. TEXT may be omitted if there is only one pin."""
    name = o.call(verbs.compaction.Unpin(session=session, text=text, all=everything))
    report(as_json, {"session": name}, "Unpinned.")
