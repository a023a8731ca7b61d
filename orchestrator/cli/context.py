"""Commands that measure and shape a session's context."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import GAUGE_STYLES, note, say, say_json, table
from orchestrator.errors import BadInput
from orchestrator.text import fill, one_line, usd

if TYPE_CHECKING:
    from orchestrator.client.compaction import Compacted

app = typer.Typer()
_BAR = 40
_NAMES_SHOWN = 12


@app.command()
def context(
    session: o.Session,
    text: Annotated[
        bool, typer.Option("--text", help="Print the messages that the model would see now.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Show how full the context is, by category."""
    from orchestrator.cli.items import as_data, as_seen, print_view
    from orchestrator.config.settings import context_warning, load_settings
    from orchestrator.context.gauge import measure

    archive = o.archive()
    state = archive.state(archive.resolve(session))
    if text and not as_json:
        print_view(None, state.view)
        return
    gauge, source = measure(state.context(), state.compaction is not None), state.window_source
    warning = context_warning(load_settings(archive.home), gauge.tokens, gauge.window)
    if as_json:
        more = {"session": state.id, "window_source": source, "warning": warning}
        items = (
            {"items": [{"handle": name} | as_data(item) for name, item in as_seen(state.view)]}
            if text
            else {}
        )
        say_json(asdict(gauge) | more | {"pins": [pinned for _, pinned in state.pins]} | items)
    else:
        used = min(_BAR, round(_BAR * gauge.tokens / gauge.window)) if gauge.window else 0
        bar = "█" * used + "░" * (_BAR - used) + " " if gauge.window else ""
        say(
            f"{bar}{fill(gauge.tokens, gauge.window, gauge.state == 'compacting')}",
            GAUGE_STYLES.get(gauge.state, ""),
        )
        rows = [(f"  {name.replace('_', ' ')}", f"{size:,}") for name, size in gauge.categories.items()]
        table((), [*rows, ("  total", f"{gauge.tokens:,}")], {1})
        say(f"State: {gauge.state}. Basis: {gauge.basis}", "dim")
        if gauge.window:
            automatic = state.setup.team and state.agent.session_compaction and gauge.trigger
            trigger = f"starts at {gauge.trigger:,}" if automatic else "is off"
            if state.setup.team and state.chosen.model.api == "acp":
                trigger = "is the agent's own"
            say(f"Window: {gauge.window:,} ({source}). Automatic compaction {trigger}.", "dim")
        else:
            say("The window is unknown. Set provider_opts.context_size on the model.", "dim")
        for _, pinned in state.pins:
            say(f"Pinned: {one_line(pinned, 100)}")
    if warning and gauge.window:
        note(
            f"The context is {gauge.tokens / gauge.window:.0%} full. Run `segue compact {state.id}`.", warning
        )


@app.command()
def cost(
    session: o.Session,
    calls: Annotated[bool, typer.Option("--calls", help="List every call, not just the last ten.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show what a session has cost, by model, call and sub-agent."""
    from orchestrator.client.costs import by_model, costs

    archive = o.archive()
    found = costs(archive, archive.resolve(session))
    models = by_model(found.calls)
    if as_json:
        say_json(
            {
                "session": found.session,
                "own_usd": found.own_usd,
                "tree_usd": found.tree_usd,
                "compaction_usd": found.compaction_usd,
                "unknown_calls": found.unknown,
                "models": [asdict(each) for each in models],
                "calls": [asdict(each) for each in found.calls],
                "children": [
                    {
                        "session": info.session,
                        "agent": info.agent,
                        "parent": info.parent,
                        "own_usd": info.cost,
                    }
                    for _, info in found.children
                ],
            }
        )
        return
    say(f"This session: {usd(found.own_usd)}    With its sub-agents: {usd(found.tree_usd)}", "bold")
    tokens = ("INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST")
    if models:
        say()
        rows = [[each.model, each.purpose, str(each.calls), *each.figures] for each in models]
        table(("MODEL", "FOR", "CALLS", *tokens), rows, range(2, 8))
        say()
        rows = [[str(each.request), each.purpose, each.outcome, *each.figures] for each in found.calls]
        table(("CALL", "FOR", "OUTCOME", *tokens), rows if calls else rows[-10:], range(3, 8))
    if found.children:
        say()
        rows = [["  " * depth + info.session, info.agent, usd(info.cost)] for depth, info in found.children]
        table(("SUB-AGENT", "AGENT", "COST"), rows, {2})
    if found.unknown:
        note(f"{found.unknown} of the calls broke off before their cost was reported, and are not counted.")


@app.command()
def compact(
    session: o.Session,
    dry_run: o.DryRun = False,
    instructions: Annotated[
        str, typer.Option(metavar="TEXT", help="What the summary should attend to.")
    ] = "",
    budget: Annotated[
        int | None, typer.Option(min=1, metavar="TOKENS", help="The most that the result may take.")
    ] = None,
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Extract a briefing by code, with no key.")
    ] = False,
    new_tab: Annotated[bool, typer.Option("--new-tab", help="Compact into a new session.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Compact even a short conversation.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the latest compaction or trim.")] = False,
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Compact a session at its next safe point, and print the receipt."""
    from orchestrator.cli.live import show_stages
    from orchestrator.client import compaction, sessions
    from orchestrator.session.commands import Compact

    if undo and (dry_run or instructions or budget or no_model or new_tab or detach):
        raise BadInput("--undo takes no other option.")
    if no_model and instructions:
        raise BadInput("--instructions steers a model's summary, and --no-model asks for none. Drop one.")
    if detach and (dry_run or new_tab):
        raise BadInput("--detach does not go with --dry-run or --new-tab.")
    connection = o.connect()
    name = connection.archive.resolve(session)
    steer = instructions and sessions.said(connection, name, instructions)
    order = Compact(use_model=not no_model, instructions=steer, budget=budget, force=force)
    if detach:
        compaction.queue(connection, name, order)
        say_json({"session": name, "queued": True}) if as_json else say(f"Queued for {name}.")
        return
    if undo:
        done = compaction.undo(connection, name)
    elif dry_run:
        done = compaction.dry_run(connection, name, order)
    else:
        if connection.archive.info(name).status == "running" and not new_tab:
            note("Queued for the session's next safe point…")
        run = compaction.compact_into_new_tab if new_tab else compaction.compact
        done = run(connection, name, order, show_stages)
    if as_json:
        receipt = done.receipt.model_dump() if done.receipt else None
        say_json(asdict(done) | {"receipt": receipt, "dry_run": dry_run})
    else:
        _print_receipt(done, "Restored" if undo else "Would compact" if dry_run else "Compacted")


def _print_receipt(done: "Compacted", verb: str) -> None:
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
    say(f"  Names that {'would leave' if done.seq is None else 'left'} the context: {receipt.lost_total:,}")
    for kind, names in (("paths", receipt.lost_paths), ("identifiers", receipt.lost_identifiers)):
        if names:
            say(f"    {kind}: {', '.join(names[:_NAMES_SHOWN])}{', …' * (len(names) > _NAMES_SHOWN)}")
    if done.tokens_after >= done.tokens_before:
        say("  This conversation is too short for a briefing to save room.")
    if done.seq is not None:
        say(
            f"The agent can recall the originals. `segue compact {done.session} --undo` restores them.", "dim"
        )


@app.command()
def pin(
    session: o.Session,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A rule or fact. `-` reads standard input.")],
    detach: o.Detach = False,
    as_json: o.Json = False,
) -> None:
    """Add text that survives every compaction, word for word."""
    from orchestrator.client import sessions
    from orchestrator.session.commands import Pin

    connection = o.connect()
    name = connection.archive.resolve(session)
    order = sessions.command(name, Pin(text=sessions.said(connection, name, o.text_or_input(text))))
    (connection.link.send if detach else connection.apply)([order])
    say_json({"session": name, "queued": detach}) if as_json else say("Queued." if detach else "Pinned.")


@app.command()
def unpin(
    session: o.Session,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The pin, or a part of it.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove every pin.")] = False,
    as_json: o.Json = False,
) -> None:
    """Remove a pin. The text may be left out if there is just one."""
    from orchestrator.client import sessions
    from orchestrator.session.commands import Unpin

    connection = o.connect()
    name = connection.archive.resolve(session)
    if text is None and not everything and len(connection.archive.state(name).pins) > 1:
        raise BadInput("This session has several pins. Give the text of one, or --all.")
    connection.apply([sessions.command(name, Unpin(text=None if everything else text))])
    say_json({"session": name}) if as_json else say("Unpinned.")
