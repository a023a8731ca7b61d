"""How full a session's context is, and what it holds."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import GAUGE_STYLES, STATUS_STYLES, Cell, say, say_json, table, warn_full
from orchestrator.model.text import fill, one_line

if TYPE_CHECKING:
    from orchestrator.context.gauge import Gauge
    from orchestrator.queries.archive import Info
    from orchestrator.session.state import State

app = typer.Typer()
_BAR = 40
_CHILD_KEYS = ("session", "agent", "parent", "status", "tokens", "window")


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
    from orchestrator.system.tokenizer import TOKENIZER

    archive = o.archive()
    state = archive.state(archive.resolve(session))
    if text and not as_json:
        print_view(None, state.view)
        return
    gauge = measure(state.context(TOKENIZER), state.compaction is not None)
    warning = context_warning(load_settings(archive.home), gauge.tokens, gauge.window)
    below = archive.tree(state.id)
    if as_json:
        data = asdict(gauge) | {"session": state.id, "window_source": state.window_source, "warning": warning}
        data["pins"] = [pinned for _, pinned in state.pins]
        data["children"] = [
            {key: getattr(info, key) for key in _CHILD_KEYS} | {"state": info.gauge} for _, info in below
        ]
        if text:
            data["items"] = [{"handle": name} | as_data(item) for name, item in as_seen(state.view)]
        say_json(data)
    else:
        _print_gauge(state, gauge)
        _print_children(below)
    warn_full(state.id, gauge.tokens, gauge.window, warning)


def _print_gauge(state: "State", gauge: "Gauge") -> None:
    used = min(_BAR, round(_BAR * gauge.tokens / gauge.window)) if gauge.window else 0
    bar = "█" * used + "░" * (_BAR - used) + " " if gauge.window else ""
    say(
        bar + fill(gauge.tokens, gauge.window, gauge.state == "compacting"), GAUGE_STYLES.get(gauge.state, "")
    )
    rows = [(f"  {name.replace('_', ' ')}", f"{size:,}") for name, size in gauge.categories.items()]
    table((), [*rows, ("  total", f"{gauge.tokens:,}")], {1})
    say(f"State: {gauge.state}. Basis: {gauge.basis}", "dim")
    if gauge.window:
        automatic = state.setup.team and state.agent.session_compaction and gauge.trigger
        trigger = f"starts at {gauge.trigger:,}" if automatic else "is off"
        if state.setup.team and state.chosen.model.external:
            trigger = "is the agent's own"
        say(f"Window: {gauge.window:,} ({state.window_source}). Automatic compaction {trigger}.", "dim")
    else:
        say("The window is unknown. Set provider_opts.context_size on the model.", "dim")
    for _, pinned in state.pins:
        say(f"Pinned: {one_line(pinned, 100)}")


def _print_children(below: "list[tuple[int, Info]]") -> None:
    rows: list[list[Cell]] = [
        [
            "  " * depth + info.session,
            info.agent,
            (info.status, STATUS_STYLES.get(info.status, "")),
            (fill(info.tokens, info.window, info.compacting), GAUGE_STYLES.get(info.gauge, "")),
        ]
        for depth, info in below
    ]
    if rows:
        say()
        table(("SUB-AGENT", "AGENT", "STATUS", "CONTEXT"), rows)
        say("Each has a context of its own, which `segue compact SUB-AGENT` compacts.", "dim")
