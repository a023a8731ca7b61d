"""How full a session's context is, and what it holds."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import GAUGE_STYLES, STATUS_STYLES, Cell, say, say_json, table, warn_full
from orchestrator.display.window import window_line
from orchestrator.model.text import fill, one_line

if TYPE_CHECKING:
    from orchestrator.model.listing import Info
    from orchestrator.verbs.context import Measured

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
    from orchestrator.cli.items import print_passages, view_as_data
    from orchestrator.display.items import view_passages
    from orchestrator.verbs.context import MeasureContext, ViewContext

    if text and not as_json:
        print_passages(view_passages(None, (), o.call(ViewContext(session=session)).items))
        return
    found = o.call(MeasureContext(session=session))
    if as_json:
        data = asdict(found.gauge) | found.model_dump(exclude={"gauge", "children"})
        data["children"] = [
            {key: vars(info)[key] for key in _CHILD_KEYS} | {"state": info.gauge}
            for _, info in found.children
        ]
        if text:
            data["items"] = view_as_data(o.call(ViewContext(session=found.session)).items)
        say_json(data)
    else:
        _print_gauge(found)
        _print_children(found.children)
    warn_full(found.session, found.gauge.tokens, found.gauge.window, found.warning)


def _print_gauge(found: "Measured") -> None:
    gauge = found.gauge
    used = min(_BAR, round(_BAR * gauge.tokens / gauge.window)) if gauge.window else 0
    bar = "█" * used + "░" * (_BAR - used) + " " if gauge.window else ""
    say(
        bar + fill(gauge.tokens, gauge.window, gauge.state == "compacting"), GAUGE_STYLES.get(gauge.state, "")
    )
    rows = [(f"  {name.replace('_', ' ')}", f"{size:,}") for name, size in gauge.categories.items()]
    table((), [*rows, ("  total", f"{gauge.tokens:,}")], {1})
    say(f"State: {gauge.state}. Basis: {gauge.basis}", "dim")
    say(window_line(gauge.window, found.window_source, found.automatic, gauge.trigger), "dim")
    for pinned in found.pins:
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
